"""nnU-Net's fingerprint, planner and preprocessor, with unlabelled cases as first-class."""
