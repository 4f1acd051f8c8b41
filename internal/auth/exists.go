package auth

// Exists reports whether a key could sign a request now.
func (k *Keys) Exists(id string) bool {
	_, err := k.find(id)
	return err == nil
}
