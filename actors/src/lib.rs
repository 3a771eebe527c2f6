//! The supervised actors of the Waypost message relay: an embeddable node
