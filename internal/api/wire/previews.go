package wire

import "time"

// PreviewNotFound names the refusal to revoke a link that the MicroVM does not have.
const PreviewNotFound = "PreviewNotFoundException"

// NewPreview asks for a link to one port.
type NewPreview struct {
	Port int `json:"port"`
	// Seconds is an hour if it is nil.
	Seconds *int `json:"durationSeconds,omitempty"`
}

type Preview struct {
	ID        string    `json:"previewId"`
	URL       string    `json:"url"`
	Port      uint16    `json:"port"`
	CreatedAt time.Time `json:"createdAt"`
	ExpiresAt time.Time `json:"expiresAt"`
}

type Previews struct {
	Previews []Preview `json:"previews"`
}
