//! The dataset layer.
