//! The suite that holds every leasehold backend to the same promises.
