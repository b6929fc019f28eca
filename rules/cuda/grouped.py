"""What the fork's grouped MMVQ kernel takes. `rules.gates` puts these tests in order."""

from moetrace.rules.cuda.node import Setup

MIN_WIDTH = 2
MAX_WIDTH = 16
MAX_PAIRS = 256


def flag_on(setup: Setup) -> bool:
    return not setup.device.is_amd if setup.switches.grouped is None else setup.switches.grouped


def type_enabled(type_name: str, setup: Setup) -> bool:
    mask = setup.switches.grouped_types
    if mask is None:
        mask = setup.producer.backend.grouped_mask
    return bool(mask & setup.producer.backend.grouped_types.get(type_name, 0))


def architecture_supported(setup: Setup) -> bool:
    return setup.device.cc >= 750 or (setup.producer.backend.grouped_on_rdna and setup.device.is_rdna3_or_4)


def device_selected(setup: Setup) -> bool:
    return setup.switches.grouped_device < 0 or setup.switches.grouped_device == setup.device.index
