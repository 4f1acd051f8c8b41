package artifact

import (
	"strings"
	"testing"
)

func TestImagesOfADockerfile(t *testing.T) {
	for dockerfile, want := range map[string]string{
		"FROM scratch": "",
		"from --platform=$BUILDPLATFORM a:1 as Tools\nFROM tools\nFROM b\nFROM a:1":                      "a:1 b",
		"ARG HOST=r.example\nARG BASE=\"$HOST/app\" TAG\nFROM ${BASE}:${TAG:-2}":                         "r.example/app:2",
		"ARG A=first\nARG A=second\nFROM x\nARG A=third\nFROM $A":                                        "second x",
		"ARG TARGETARCH\nFROM base-$TARGETARCH":                                                          "base-arm64",
		"FROM a AS one\nFROM b\nCOPY --from=one x y\nCOPY --from=0 x y\nCOPY --chown=1 --from=c x y":     "a b c",
		"# syntax=r.example/frontend\nFROM a\nRUN --mount=type=bind,from=d,target=/d --network=none run": "a d r.example/frontend",
		"FROM a\nRUN <<EOF\nFROM b\nEOF\n# FROM c":                                                       "a",
		"FROM ${UNCLOSED\nFROM": "",
		"":                      "",
	} {
		files := &Files{}
		files.SetDockerfile([]byte(dockerfile))
		if got := strings.Join(files.Images("arm64"), " "); got != want {
			t.Errorf("%q names %q, want %q", dockerfile, got, want)
		}
	}
}
