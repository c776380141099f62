"""A program that stands in for nvidia-smi on cards that can do MIG. Its state is a JSON file, named first."""

import json
import sys

SIZES = {"1g.10gb": (1, 9728), "2g.20gb": (2, 19968), "3g.40gb": (4, 40192), "7g.80gb": (8, 80384)}
"""Each profile's memory slices, of the card's eight, and its MiB."""


def mode(on):
    return "[N/A]" if on is None else "Enabled" if on else "Disabled"


def report(cards):
    print("<nvidia_smi_log>")
    for index, (uuid, card) in enumerate(cards.items()):
        instances = "".join(
            f"<mig_device><index>{place}</index><gpu_instance_id>{number}</gpu_instance_id>"
            "<compute_instance_id>0</compute_instance_id>"
            f"<fb_memory_usage><total>{SIZES[profile][1]} MiB</total></fb_memory_usage></mig_device>"
            for place, (number, profile) in enumerate(card["instances"])
        )
        print(
            f'<gpu id="00000000:{index + 1:02}:00.0"><uuid>{uuid}</uuid><minor_number>{card["minor"]}</minor_number>'
            f"<mig_mode><current_mig>{mode(card['mig'])}</current_mig></mig_mode>"
            f"<mig_devices>{instances}</mig_devices>"
            "<fb_memory_usage><total>81920 MiB</total></fb_memory_usage></gpu>"
        )
    print("</nvidia_smi_log>")


def listing(cards):
    for index, (uuid, card) in enumerate(cards.items()):
        print(f"GPU {index}: Example 80GB (UUID: {uuid})")
        for place, (number, profile) in enumerate(card["instances"]):
            print(f"  MIG {profile:11} Device {place:2}: (UUID: MIG-{uuid[4:]}-{number})")


def fail(code, message):
    print(message)
    sys.exit(code)


def set_mode(card, on):
    card["pending"] = on
    if card["held_open"] and on != card["mig"]:
        fail(
            0,
            "Warning: MIG mode is in pending enable state for GPU 00000000:01:00.0:In use by another client",
        )
    if card["instances"] and not on:
        fail(19, "Unable to disable MIG Mode for GPU 00000000:01:00.0: In use by another client")
    card["mig"] = on


def manage(card, words):
    if not card["mig"]:
        fail(6, "No MIG-enabled devices found.")
    match words:
        case ["-lgip"]:
            print(*(f"|   0  MIG {profile}       19     7/7        9.50   |" for profile in SIZES), sep="\n")
        case ["-dci" | "-dgi"] if not card["instances"]:
            fail(6, "No GPU instances found: Not Found")
        case ["-dci"]:
            card["computing"] = False
        case ["-dgi"] if card["computing"]:
            fail(19, "Unable to destroy GPU instance: In use by another client")
        case ["-dgi"]:
            card["instances"] = []
        case ["-cgi", profiles, "-C"]:
            for profile in profiles.split(","):
                if SIZES[profile][0] + sum(SIZES[each][0] for _, each in card["instances"]) > 8:
                    fail(2, "Failed to create GPU instances: Insufficient Resources")
                # Never the same id twice, which is the worst that a card may do.
                card["last_id"] += 1
                card["instances"].append([card["last_id"], profile])
                card["computing"] = True
                print(f"Successfully created GPU instance ID {card['last_id']} using profile MIG {profile}")
        case _:
            fail(2, "Option is not recognized.")


def answer(cards, words):
    match words:
        case ["-q", "-x"]:
            report(cards)
        case ["-L"]:
            listing(cards)
        case ["-i", uuid, "--query-gpu=mig.mode.current,mig.mode.pending", "--format=csv,noheader"]:
            print(f"{mode(cards[uuid]['mig'])}, {mode(cards[uuid]['pending'])}")
        case ["-i", uuid, "-mig", _] | ["mig", "-i", uuid, *_] if not cards[uuid]["permitted"]:
            fail(4, "Insufficient Permissions")
        case ["-i", uuid, "-mig", "0" | "1" as flag]:
            set_mode(cards[uuid], flag == "1")
        case ["mig", "-i", uuid, *rest]:
            manage(cards[uuid], rest)
        case _:
            fail(2, "Invalid combination of input arguments.")


if __name__ == "__main__":
    with open(sys.argv[1]) as file:  # noqa: PTH123 - pathlib would double its start-up time
        before = file.read()
    state = json.loads(before)
    try:
        answer(state, sys.argv[2:])
    finally:
        if json.dumps(state) != before:
            with open(sys.argv[1], "w") as file:  # noqa: PTH123
                json.dump(state, file)
