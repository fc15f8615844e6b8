//! One codec per format: bytes in, model out, and back.
