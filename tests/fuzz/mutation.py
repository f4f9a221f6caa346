"""Mutate whole steps of a script and whole lines of a text, as well as their bytes."""

from .target import join_steps, split_steps

MAX_PAYLOAD_SIZE = 0xFFFF


def mutate(data, rng, mutate_bytes, *, scripted):
    if scripted and (steps := split_steps(data)):
        return join_steps(_mutate_list(steps, rng, lambda s: _mutate_step(s, rng, mutate_bytes)))
    if b"\n" in data and data.isascii() and rng.random() < 0.9:
        return b"\n".join(_mutate_list(data.split(b"\n"), rng, mutate_bytes))
    return mutate_bytes(data)


def _mutate_list(items, rng, mutate_item):
    here, there, choice = rng.randrange(len(items)), rng.randrange(len(items)), rng.random()
    if choice < 0.1:
        del items[here]
    elif choice < 0.17:
        items.insert(there, items.pop(here))
    elif choice < 0.24:
        items[there:there] = items[here : here + rng.choice((1, 1, 2, 4, 20))]
    elif choice < 0.45:
        items.insert(there + 1, mutate_item(items[here]))
    else:
        items[here] = mutate_item(items[here])
    return items


def _mutate_step(step, rng, mutate_bytes):
    op, n, payload = step
    choice = rng.random()
    if choice < 0.1:
        return rng.randrange(256), n, payload
    if choice < (0.25 if payload else 0.9):
        return op, rng.randrange(rng.choice((4, 16, 256))), payload
    return op, n, mutate(payload, rng, mutate_bytes, scripted=False)[:MAX_PAYLOAD_SIZE]
