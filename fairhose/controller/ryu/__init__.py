"""The Ryu application, and everything else that touches Ryu or os-ken."""
