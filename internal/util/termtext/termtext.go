// Package termtext makes a guest's text safe to show in a terminal, where
// control characters could move the cursor, set the title or fill the clipboard.
package termtext

import (
	"bytes"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"
)

// colour matches the escape sequences that only style text.
var colour = regexp.MustCompile(`\x1b\[[0-9;:]*m`)

var unescaped = regexp.MustCompile(`[\x7f-\x9f]`)

// Clean drops colours, and shows any other control character as its symbol,
// such as ␛. Tabs and newlines stay.
func Clean(text string) string {
	if strings.Contains(text, "\x1b[") {
		text = colour.ReplaceAllString(text, "")
	}
	return strings.Map(visible, text)
}

// EscapeJSON escapes, in encoded JSON, the control characters that an encoder leaves as they are.
func EscapeJSON(encoded []byte) []byte {
	if bytes.IndexByte(encoded, 0x7f) < 0 && bytes.IndexByte(encoded, 0xc2) < 0 { // U+0080 to U+009F begin with 0xc2
		return encoded
	}
	return unescaped.ReplaceAllFunc(encoded, func(control []byte) []byte { return fmt.Appendf(nil, `\u%04x`, []rune(string(control))[0]) })
}

// NewWriter shows every control character of a stream as its symbol. Close writes out the last bytes.
func NewWriter(w io.Writer) io.WriteCloser {
	return transform.NewWriter(w, runes.Map(visible))
}

func visible(r rune) rune {
	const controlPictures = 0x2400
	switch {
	case r == '\t' || r == '\n':
		return r
	case r < ' ':
		return controlPictures + r
	case unicode.IsControl(r):
		return unicode.ReplacementChar
	default:
		return r
	}
}
