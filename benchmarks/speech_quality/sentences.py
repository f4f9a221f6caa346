"""What is said. No word is a number or a name, or has two spellings for a transcript to pick."""

LEAD_IN = (
    "Good morning, and thank you for waiting on the line.",
    "Please listen carefully, because the menu has changed.",
)
SENTENCES = (
    "The driver left a small brown box behind the garden gate.",
    "Please move my appointment to the end of next week.",
    "A cold wind pushed the fishing boats back toward the shore.",
    "She could not find her keys, so she climbed through the window.",
    "The train to the airport stops at every village on the way.",
    "My brother keeps fresh bread and cheese in a wooden basket.",
    "We should paint the kitchen before the new floor is finished.",
    "The doctor asked him to drink more water and get some sleep.",
    "Heavy rain closed the bridge, and the children stayed at home.",
    "I would like to change the address on my last order.",
    "The old clock in the library has been slow since the winter.",
    "Put the sharp knives on the top shelf, next to the glasses.",
    "They watched a young fox jump over the frozen stream.",
    "Your payment was returned because the card has expired.",
    "The teacher drew a large yellow circle on the board.",
    "Call me again this evening if the lights are still not working.",
)
