package database

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// escape is ASCII's "substitute", which ordinary text does not hold.
const escape = '\x1a'

// Text makes any string storable as text, which can hold neither NUL nor invalid UTF-8.
// Different strings stay different, and ordinary text stays as it is.
func Text(s string) string {
	if utf8.ValidString(s) && !strings.ContainsAny(s, "\x00"+string(escape)) {
		return s
	}
	var text strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if r == 0 || r == escape || (r == utf8.RuneError && size == 1) {
			fmt.Fprintf(&text, "%c%02x", escape, s[0])
		} else {
			text.WriteString(s[:size])
		}
		s = s[size:]
	}
	return text.String()
}
