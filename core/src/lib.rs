//! The store-independent half of leasehold: claims, guards and the watchdog.
