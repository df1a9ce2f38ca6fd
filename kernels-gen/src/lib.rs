//! The compiler of opsmith's op language.
