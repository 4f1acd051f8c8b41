package wire

// PortClosed names the refusal of a connection to a port on which nothing listens.
const PortClosed = "PortClosedException"
