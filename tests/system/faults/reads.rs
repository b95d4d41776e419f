//! Files that cannot be read, and a disk that cannot be written.
