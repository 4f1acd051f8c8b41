package guest

// Transfer is what is done with a path.
type Transfer string

const (
	// StatFile describes it, following links.
	StatFile Transfer = "stat"
	// ListDir describes what is in it.
	ListDir Transfer = "list"
	// ReadFile sends its content, following links.
	ReadFile Transfer = "read-file"
	// ReadTree sends it and all below it.
	ReadTree Transfer = "read-tree"
	// WriteFile replaces it with the one file that is sent.
	WriteFile Transfer = "write-file"
	// WriteTree unpacks into it what is sent.
	WriteTree Transfer = "write-tree"
)

// FileRequest is the part of a [Request] that is for [OpFiles].
type FileRequest struct {
	Transfer Transfer `json:"transfer,omitempty"`
	// Path starts from the app's directory if it is relative.
	Path string `json:"path,omitempty"`
}

// OpFileCall is [OpFiles] for an init that knows more than its first six transfers, and refuses a request that it does not know in full.
const OpFileCall Operation = "file-call"
