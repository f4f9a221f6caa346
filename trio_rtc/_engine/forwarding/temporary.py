import math

from ..._proto.bandwidth import Claim, share


def begin_source(sender, now):
    sender._mending.end(now)
    sender._rewriter.end_run()


def room_for(self, demands, now):
    estimator, total = self._estimator, self.estimate(now) or 500_000
    limited, probed = self._reports.is_recovering(now), False
    if estimator is not None and not self._by_reports:
        probed = any(each.stream.can_fill for each in self._active) or not any(
            each.stream.active for each in demands
        )
        silent = estimator.silence(now) > 0
        limited = silent or (estimator.bounded and (probed or now - estimator._congested_at < 2))
        total = total if silent else estimator.capacity * 0.95
    total = max(total - self._background_rate, total * 0.3)
    others = [each.claim(hungry=False) for each in self._active if each not in demands]
    if now < self._data_until:
        others.append(Claim(0, math.inf, self._data_weight))
    ours = Claim(0, math.inf, sum(each.stream.weight for each in demands))
    room = share(total, [ours, *others])[0]
    return room, limited, probed
