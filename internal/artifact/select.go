package artifact

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
)

var (
	// serviceFileGlobs match the files of a service directory that are not part of the app.
	serviceFileGlobs = []string{".git", ".gitignore", ".DS_Store", packageDir, "npm-debug.log", "yarn-*.log"}
	// dependencyDirs hold what was installed or cached for the developer's machine, not for the image.
	dependencyDirs = []string{"node_modules", ".venv", "venv", "__pycache__", ".pytest_cache", ".mypy_cache"}
)

// Rules says which of a directory's files belong to a sandbox.
type Rules struct {
	Sandbox string // its name, for notices
	Dir     string // the artifact; absolute
	// Dockerfile is as in [Source]. The selection has that file's content under the usual name.
	Dockerfile string
	// Image, if set, overrides all other fields: the selection is then a Dockerfile with only a FROM line.
	Image string

	ServiceDir string // where patterns start; absolute
	ConfigFile string // absolute
	OmitDotenv bool   // leave out the service directory's .env*

	ServicePatterns []string // the service's package.patterns
	Patterns        []string // the sandbox's own
	// HasPackage says that the sandbox has a "package" key. Its patterns are then final, even for a file that the Dockerfile
	// copies.
	HasPackage bool

	// Omit holds absolute paths that no pattern brings back, such as the
	// directory that zips are written to.
	Omit []string
	// Secrets is like Omit, for files that hold a build secret.
	Secrets []string
}

// Select returns the files that both a local build and the zip are made from,
// and notices for the user about what was left out or kept.
//
// They are those of [List], less what the rules remove. Modes are reduced to
// 0644 and 0755, as git does, so that every checkout gives the same result.
func Select(rules Rules) (files *Files, notices []string, err error) {
	if rules.Image != "" {
		files = &Files{}
		files.SetDockerfile([]byte("FROM " + rules.Image + "\n"))
		return files, nil, nil
	}
	root, ignore, err := openDir(Source{rules.Dir, rules.Dockerfile})
	if err != nil {
		return nil, nil, err
	}
	base := selection{ignore: ignore, prefix: rules.fromService(rules.Dir), omitted: rules.omitted(root, ignore)}
	chosen, err := base.read(root, rules.patterns(base.prefix))
	if err == nil && !rules.HasPackage {
		chosen, notices, err = chosen.keepCopied(contextSources(cmp.Or(rules.Dockerfile, hostPath(root, Dockerfile))))
	}
	if err == nil && rules.Dockerfile != "" {
		err = chosen.files.useDockerfile(rules.Dockerfile)
	}
	if err != nil {
		return nil, nil, err
	}

	for i, entry := range chosen.files.Entries {
		chosen.files.Entries[i].Mode = checkoutMode(entry.Mode)
	}
	// The notice names only the secret files that no other rule leaves out.
	otherwise := selection{ignore: ignore, prefix: base.prefix, patterns: chosen.patterns, removed: map[string]*pattern{}}
	if secrets := slices.DeleteFunc(inside(root, rules.Secrets), otherwise.excludes); len(secrets) > 0 {
		notices = append(notices, fmt.Sprintf("left out %s, where a build secret is kept; to silence this, use .dockerignore", joinFirstFew(secrets)))
	}
	notices = append(notices, chosen.notices("sandboxes."+rules.Sandbox+".package.patterns")...)
	for i, notice := range notices {
		notices[i] = fmt.Sprintf("sandbox %s: %s", rules.Sandbox, notice)
	}
	return chosen.files, notices, nil
}

// fromService returns an absolute path as patterns see it.
func (r Rules) fromService(name string) string {
	if relative, err := filepath.Rel(r.ServiceDir, name); err == nil {
		name = relative
	}
	return filepath.ToSlash(name)
}

// omitted returns the paths in root that are left out whatever the patterns say.
func (r Rules) omitted(root string, ignore *ignoreRules) []string {
	names := inside(root, slices.Concat(r.Omit, r.Secrets))
	// The builder of the zip would otherwise apply the default Dockerfile's ignore files.
	if r.Dockerfile != "" {
		names = append(names, Dockerfile)
		for _, name := range ignoreFiles {
			if name != ignore.file {
				names = append(names, name)
			}
		}
	}
	// A linked ignore file would dangle in a zip. The rules have been applied here, so both ignore files are dropped;
	// dropping only one would make the other apply.
	if slices.ContainsFunc(ignoreFiles, func(name string) bool { return isLink(hostPath(root, name)) }) {
		names = append(names, ignoreFiles...)
	}
	return names
}

// inside returns those of the absolute paths that lead into root, relative to it.
func inside(root string, paths []string) (names []string) {
	for _, path := range paths {
		if name, found := below(root, resolveLinks(path)); found {
			names = append(names, name)
		}
	}
	return names
}

func isLink(name string) bool {
	info, err := os.Lstat(name)
	return err == nil && info.Mode().Type() == fs.ModeSymlink
}

// patterns returns those of all steps, for the artifact at prefix.
func (r Rules) patterns(prefix string) []*pattern {
	var patterns []*pattern
	add := func(s step, start string, texts ...string) {
		for _, text := range texts {
			patterns = append(patterns, newPattern(s, start+text))
		}
	}
	add(serviceFiles, "!", serviceFileGlobs...)
	add(serviceFiles, "!", quoteGlob(r.fromService(r.ConfigFile)))
	if r.OmitDotenv {
		add(serviceFiles, "!", ".env*")
	}
	add(dependencies, "!"+quoteGlob(prefix)+"/**/", dependencyDirs...)
	add(servicePatterns, "", r.ServicePatterns...)
	add(sandboxPatterns, "", r.Patterns...)
	return patterns
}

// keepCopied restores the files that the Dockerfile copies, because the service's patterns are often meant only for
// functions.
func (s *selection) keepCopied(sources []string) (_ *selection, notices []string, err error) {
	root := s.files.Root
	fromService := func(p *pattern) bool { return p.step == servicePatterns }
	if len(sources) > 0 && !s.hasContent(".") && slices.ContainsFunc(s.patterns, fromService) {
		fuller, err := s.read(root, slices.DeleteFunc(slices.Clone(s.patterns), fromService))
		if err != nil {
			return nil, nil, err
		}
		if fuller.hasContent(".") {
			s = fuller
			notices = append(notices, "the service's package.patterns are not applied, since they would leave the Dockerfile nothing to copy")
		}
	}

	patterns := slices.Clone(s.patterns)
	var kept []string
	for _, source := range sources {
		name := path.Join(s.prefix, source)
		present := exists(hostPath(root, source)) && !s.ignore.excludes(source)
		if namesOnePath(source) && present && !s.ignore.isBuildFile(source) && s.lost(source) && !slices.Contains(kept, name) {
			patterns, kept = append(patterns, newPattern(copiedPaths, quoteGlob(name)+"/**")), append(kept, name)
		}
	}
	if len(kept) == 0 {
		return s, notices, nil
	}
	s, err = s.read(root, patterns)
	return s, append(notices, fmt.Sprintf("kept %s, which would be left out but for a COPY or ADD in the Dockerfile", joinFirstFew(kept))), err
}

func checkoutMode(mode fs.FileMode) fs.FileMode {
	const ownerExecutes = 0o100
	switch {
	case mode.Type() == fs.ModeSymlink:
		return mode
	case mode.IsDir() || mode&ownerExecutes != 0:
		return mode.Type() | 0o755
	default:
		return 0o644
	}
}
