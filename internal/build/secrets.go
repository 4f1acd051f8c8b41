package build

import (
	"errors"
	"strings"

	"github.com/sandpit/sandpit/internal/build/report"
)

const (
	// minMaskedBytes keeps a very short line of a secret, such as "}", from being masked everywhere.
	minMaskedBytes = 4
	// pieceBytes is the shortest match that counts as part of a secret's line, and not as a coincidence.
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
			for i := 0; size >= minMaskedBytes && i+size <= len(line); i++ {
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
		for size := minMaskedBytes; size <= min(pieceBytes, len(text)-i); size++ {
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

// withMaskedSecrets runs a build with the request's secrets masked in its progress and its error.
func withMaskedSecrets(req Request, build func(Request) (*Image, error)) (*Image, error) {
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
