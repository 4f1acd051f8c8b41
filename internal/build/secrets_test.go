package build

import (
	"errors"
	"testing"

	"github.com/sandpit/sandpit/internal/build/buildspec"
)

func TestSecretsAreHiddenInProgressAndErrors(t *testing.T) {
	spec := buildspec.Spec{Secrets: map[string][]byte{
		"pin":   []byte("4711\n"),
		"npmrc": []byte("{\r\n  //host/:_authToken=npm_0123456789abcdefghij\r\n}\r\n"),
	}}
	for printed, want := range map[string]string{
		"{ 471 npm_ é }":                              "{ 471 npm_ é }",
		"+ echo 4711 47114711.":                       "+ echo (hidden) (hidden).",
		"//host/:_authToken=npm_0123456789abcdefghij": "(hidden)",
		"Bearer npm_0123456789abcdefghij refused":     "Bearer (hidden) refused",
		"89abcdefghij ends a line that was broken":    "(hidden) ends a line that was broken",
	} {
		var progress string
		_, err := withMaskedSecrets(Request{Spec: spec, Progress: func(line string) { progress = line }}, func(req Request) (*Image, error) {
			req.Progress(printed)
			return nil, errors.New(printed)
		})
		if progress != want || err.Error() != want {
			t.Errorf("%q became %q and %q, want %q", printed, progress, err, want)
		}
	}
}
