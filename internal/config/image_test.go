package config

import (
	"regexp"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestAnImageIsNamedByWhatItsSnapshotDependsOn(t *testing.T) {
	dir := writeService(t, yml("{not: [yaml"))
	nameOf := func(image string, memory int) string {
		name := testkit.Must(Load(Options{Dir: dir, Image: image, ImageMemory: memory}))(t).Sandboxes[0].ImageName
		if !regexp.MustCompile(`^[\w-]{1,64}$`).MatchString(name) {
			t.Errorf("%s: %q cannot name an image", image, name)
		}
		return name
	}
	equal(t, nameOf("debian", 0), nameOf("docker.io/library/debian:latest", defaultMemory))
	seen := map[string]bool{nameOf("debian", 512): true}
	for _, image := range []string{"debian", "debian:1.2", "debian:1-2", "ghcr.io/a/debian", "debian@sha256:" + strings.Repeat("a", 64)} {
		if seen[nameOf(image, 0)] {
			t.Errorf("%s has the name of another image", image)
		}
		seen[nameOf(image, 0)] = true
	}
}

func TestImageMistakes(t *testing.T) {
	for want, options := range map[string]Options{
		"is not an image's name": {Image: "debian\nRUN id"},
		"nothing to run":         {Image: "scratch"},
		"--memory 100: choose":   {Image: "debian", ImageMemory: 100},
	} {
		if _, err := Load(options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
