package build

import (
	"errors"
	"strings"

	"github.com/sandpit/sandpit/internal/build/report"
)

const (
	// leastMaskedBytes keeps a secret's lone "}" from being hidden wherever it appears.
	leastMaskedBytes = 4
	// pieceBytes is the least text that is taken for a part of a secret's line, and not for chance.
	pieceBytes = 12
)

// A mask hides build secrets in what a step prints, as with `set -x`. It holds every piece
// of them, since a step may print only the token in an .npmrc, and long lines arrive in parts.
type mask map[string]bool

func newMask(secrets map[string][]byte) mask {
	m := mask{}
	for _, secret := range secrets {
		for _, line := range strings.FieldsFunc(string(secret), func(r rune) bool { return r == '\n' || r == '\r' }) {
			line = strings.TrimSpace(report.Printable(line))
			size := min(len(line), pieceBytes)
			for i := 0; size >= leastMaskedBytes && i+size <= len(line); i++ {
				m[line[i:i+size]] = true
			}
		}
	}
	return m
}

func (m mask) apply(text string) string {
	if len(m) == 0 {
		return text
	}
	var shown strings.Builder
	hiddenUntil := -1
	for i := range len(text) {
		for size := leastMaskedBytes; size <= min(pieceBytes, len(text)-i); size++ {
			if m[text[i:i+size]] {
				if i > hiddenUntil {
					shown.WriteString("(hidden)")
				}
				hiddenUntil = max(hiddenUntil, i+size)
			}
		}
		if i >= hiddenUntil {
			shown.WriteByte(text[i])
		}
	}
	return strings.ToValidUTF8(shown.String(), "") // a piece may end inside a character
}

// hidingSecrets runs a build with the request's secrets masked in its progress and its error.
func hidingSecrets(req Request, build func(Request) (*Image, error)) (*Image, error) {
	mask := newMask(req.Spec.Secrets)
	if progress := req.Progress; progress != nil {
		req.Progress = func(line string) { progress(mask.apply(line)) }
	}
	image, err := build(req)
	if err != nil {
		if masked := mask.apply(err.Error()); masked != err.Error() {
			err = errors.New(masked)
		}
	}
	return image, err
}
