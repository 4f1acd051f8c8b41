package artifact

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// maxFunctionBytes is Lambda's limit on the size of a function's unzipped code.
const maxFunctionBytes = 250 << 20

// FunctionRules says which of the service directory's files belong in a function's zip.
type FunctionRules struct {
	ServiceDir string // absolute
	ConfigFile string // absolute

	KeepDevDependencies bool     // of npm packages
	ServicePatterns     []string // the service's package.patterns
	Patterns            []string // the function's own
}

// SelectFunction returns the files of a function's zip. It follows links, since they often lead out of the service. The
// directory omit is left out whatever the patterns say.
func SelectFunction(rules FunctionRules, omit string) (*Files, error) {
	root, err := filepath.EvalSymlinks(rules.ServiceDir)
	if err != nil {
		return nil, err
	}
	w := &functionWalk{root: root, omit: resolveLinks(omit), keepDev: rules.KeepDevDependencies, devOnly: map[string]bool{}}
	configFile := quoteGlob(Rules{ServiceDir: rules.ServiceDir}.fromService(rules.ConfigFile))
	for _, glob := range slices.Concat(serviceFileGlobs, []string{configFile, "**/.env*", "**/.env*/**"}) {
		w.patterns = append(w.patterns, newPattern(serviceFiles, "!"+glob))
	}
	for _, text := range slices.Concat(rules.ServicePatterns, rules.Patterns) {
		p := newPattern(servicePatterns, text)
		if p.ups > 0 && !p.excludes {
			continue // it is meant for a sandbox: a zip has no place above its top
		}
		w.patterns = append(w.patterns, p)
	}
	if err := w.readDir(".", []string{root}, false); err != nil {
		return nil, err
	}
	if len(w.entries) == 0 {
		return nil, errors.New("no file is left to zip; check package.patterns")
	}
	slices.SortFunc(w.entries, byPath)
	return &Files{Root: root, Entries: w.entries}, nil
}

// functionWalk is one reading of a service directory.
type functionWalk struct {
	root, omit string
	patterns   patternList
	keepDev    bool
	devOnly    map[string]bool // the directories of npm's development dependencies, as far as seen

	entries []Entry
	bytes   int64
}

// readDir lists dir. above holds the real paths of its ancestors, and isDev is set inside a development dependency.
func (w *functionWalk) readDir(dir string, above []string, isDev bool) error {
	children, err := os.ReadDir(hostPath(w.root, dir))
	if err != nil {
		return err
	}
	if !w.keepDev && !slices.Contains(strings.Split(dir, "/"), nodeModules) {
		for _, name := range devDependencies(w.root, dir) {
			w.devOnly[name] = true
		}
	}
	for _, child := range children {
		name := path.Join(dir, child.Name())
		if err := w.read(name, above, isDev || w.devOnly[name]); err != nil {
			return err
		}
	}
	return nil
}

func (w *functionWalk) read(name string, above []string, isDev bool) error {
	info, err := os.Stat(hostPath(w.root, name))
	switch {
	case errors.Is(err, fs.ErrNotExist), err != nil && w.patterns.excludes(name, isDev):
		return nil // a link to nothing, or an editor's temporary file
	case err != nil:
		return err
	case info.IsDir():
		resolved := resolveLinks(hostPath(w.root, name))
		// A packaged service is skipped, because its template holds resolved secrets.
		if w.patterns.excludesTree(name, isDev) || resolved == w.omit || exists(filepath.Join(resolved, packageMarker)) {
			return nil
		}
		if slices.Contains(above, resolved) {
			return fmt.Errorf("%s is a link to a directory that holds it; remove it, or add '!%s' to package.patterns", name, quoteGlob(name))
		}
		return w.readDir(name, append(above, resolved), isDev)
	case !info.Mode().IsRegular() || w.patterns.excludes(name, isDev):
		return nil
	}
	w.bytes += info.Size()
	if w.bytes > maxFunctionBytes {
		return fmt.Errorf("its files pass Lambda's limit of %d MiB at %s; leave some out with package.patterns", maxFunctionBytes>>20, name)
	}
	w.entries = append(w.entries, Entry{Path: name, Mode: checkoutMode(portableMode(info.Mode())), Size: info.Size()})
	return nil
}
