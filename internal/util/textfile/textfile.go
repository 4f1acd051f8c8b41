// Package textfile decodes the text files that users write.
package textfile

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns a file's content as UTF-8, without its byte order mark. The mark selects UTF-8 or UTF-16.
// Content with no mark is taken to be UTF-8. Its invalid bytes are kept, so that the caller can report them.
func Decode(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // neither transformer fails
	return text
}
