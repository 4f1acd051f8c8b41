package engine

// Owner is whoever made a MicroVM. It is zero where callers have no keys. Its JSON is a stored format.
type Owner struct {
	ID string `json:"id"`
	// Name is only for display.
	Name string `json:"name"`
}
