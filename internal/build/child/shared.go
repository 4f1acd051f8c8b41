//go:build linux

package child

import (
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/moby/buildkit/util/imageutil"
	"github.com/opencontainers/go-digest"
)

// sharedBases is the directory of the persistent cache. A build with a temporary cache cannot open its databases, but
// can read its base images from plain files. So it gets the same digests, and works offline.
type sharedBases string

func (s sharedBases) tagFile(name string) string {
	return filepath.Join(string(s), "tags", digest.FromString(name).Encoded())
}

// remember records a name's digest, in the build that has the persistent cache. If it fails, other builds ask the registry.
func (s sharedBases) remember(name string, manifest digest.Digest) {
	if s.pin(name) != name+"@"+manifest.String() {
		_ = os.MkdirAll(filepath.Dir(s.tagFile(name)), 0o700)
		_ = os.WriteFile(s.tagFile(name), []byte(manifest), 0o600)
	}
}

// pin returns the name with its last known digest. It returns "" if there is none.
func (s sharedBases) pin(name string) string {
	text, _ := os.ReadFile(s.tagFile(name))
	manifest, err := digest.Parse(string(text))
	if err != nil || strings.Contains(name, "@") {
		return ""
	}
	return name + "@" + manifest.String()
}

// sharedTransport answers a registry's requests by digest from the persistent cache, where it can. The puller checks each digest.
type sharedTransport struct {
	bases sharedBases
	next  http.RoundTripper
}

func (t sharedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	wanted, err := digest.Parse(path.Base(req.URL.Path))
	if err != nil {
		return t.next.RoundTrip(req)
	}
	// This is the layout of containerd's local content store.
	blob, err := os.Open(filepath.Join(string(t.bases), "content", "blobs", wanted.Algorithm().String(), wanted.Encoded()))
	if err != nil {
		return t.next.RoundTrip(req)
	}
	info, err := blob.Stat()
	header := http.Header{"Docker-Content-Digest": {wanted.String()}}
	if err == nil && path.Base(path.Dir(req.URL.Path)) == "manifests" {
		var mediaType string
		mediaType, err = imageutil.DetectManifestMediaType(sizedFile{blob, info.Size()})
		header.Set("Content-Type", mediaType)
	}
	if err != nil {
		blob.Close()
		return t.next.RoundTrip(req)
	}
	return &http.Response{StatusCode: http.StatusOK, Header: header, ContentLength: info.Size(), Body: blob, Request: req}, nil
}

type sizedFile struct {
	*os.File
	size int64
}

func (f sizedFile) Size() int64 { return f.size }
