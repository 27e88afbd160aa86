//! A gate on memory stores, with its background steps run by hand.
