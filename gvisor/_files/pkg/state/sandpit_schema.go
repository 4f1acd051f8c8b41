package state

// SkipSchemaCheck saves each restore the 3 ms of hashing every type. It is for a caller
// that makes sure itself that a state is loaded only by the program that saved it.
func SkipSchemaCheck() { fingerprint.Store(1) }
