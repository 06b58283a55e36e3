"""References in AArch64, Arm and Thumb code, which builds an address over several instructions."""
