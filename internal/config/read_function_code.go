package config

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sandpit/sandpit/internal/artifact"
)

var (
	// It is compiled on first use, because its long repeat would slow the start of every command.
	handlerName  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\S{1,128}$`) })
	explicitPath = regexp.MustCompile(`^\.\.?(/|$)`)
)

// HasCustomRuntime reports whether Lambda starts the function by running its "bootstrap".
func (f *Function) HasCustomRuntime() bool { return strings.HasPrefix(f.Runtime, "provided") }

// readCode sets the function's Handler and Code. shared is the service's "package" setting.
func (l *loader) readCode(f *Function, s, shared setting, serviceDir string) {
	handler, own := s.get("handler"), s.get("package").allowSupported("artifact", "individually", "patterns")
	if handler.absent() && !s.has("image") { // which is refused already
		handler.refuse("missing; name a file and its export, such as index.handler, or a Go program's directory, such as ./launcher")
	}
	f.Handler = handler.matching(handlerName(), "at most 128 characters without spaces, such as index.handler or ./launcher")
	individual := own.get("individually").boolean(false)
	f.Code.Individual = individual || shared.get("individually").boolean(false)

	prebuilt, patterns := own.get("artifact"), own.get("patterns")
	if prebuilt.absent() && !individual {
		prebuilt = shared.get("artifact")
	}
	switch dir := absolute(serviceDir, f.Handler); {
	case !prebuilt.absent():
		f.Code.Zip = l.readZipPath(prebuilt, serviceDir)
	case f.Handler == "":
	case f.HasCustomRuntime() && namesGoPackage(f.Handler, dir):
		if !l.options.SkipArtifactCheck && !hasGoFiles(dir) {
			handler.refuse("there are no .go files in %s; name the directory of a Go main package", dir)
		}
		if patterns.given() {
			patterns.refuse("a Go function's zip holds only its program; remove this, and add files with go:embed")
		}
		f.Code.GoDir, f.Handler = dir, artifact.Bootstrap
	case explicitPath.MatchString(f.Handler) && hasGoFiles(dir):
		handler.refuse(`this is a Go package, and the runtime is %s; set "runtime: provided.al2023"`, f.Runtime)
	case strings.HasPrefix(f.Runtime, "nodejs") && filepath.Ext(f.Handler) == "":
		handler.refuse("it names no export; write the file and the function that it exports, such as %s.handler", truncate(f.Handler))
	case f.Code.Individual:
		f.Code.Patterns = readPatterns(patterns)
	case patterns.given():
		patterns.warn(`has no effect while functions share one zip; set "individually: true" beside it`)
	}
}

func (l *loader) readZipPath(s setting, serviceDir string) string {
	written := s.matching(notEmpty, "the path of a zip")
	if strings.Contains(written, "://") {
		s.refuse("sandpit does not support a remote zip for a function; download it, and name the file")
		return ""
	}
	path := absolute(serviceDir, written)
	if written != "" && !l.options.SkipArtifactCheck && !isFile(path) {
		s.refuse("there is no file %s; build it first, or correct the path", path)
	}
	return path
}

// namesGoPackage reports whether the handler is a Go package to compile, and not an argument for a prebuilt bootstrap.
func namesGoPackage(handler, path string) bool {
	return hasGoFiles(path) || (explicitPath.MatchString(handler) && !isFile(path))
}

func hasGoFiles(dir string) bool {
	entries, _ := os.ReadDir(dir) // what cannot be read has none
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return filepath.Ext(entry.Name()) == ".go" })
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
