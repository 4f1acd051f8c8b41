// Package config reads serverless.yml into typed, validated values.
//
// Loading has three layers. Files are parsed into nodes that remember their
// line. The resolver replaces ${...} variables, but only in nodes that are
// asked for. The schema asks for them through settings, which convert values
// and collect every mistake. Nothing here uses the network or changes the
// process's environment, and the only program run is git, for ${git:...}.
package config

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Options says which configuration to load and what it is wanted for.
type Options struct {
	Dir  string // where to look; empty for the working directory
	File string // --config, relative to Dir; empty to look for serverless.yml, .yaml or .json

	Stage   string   // --stage
	Region  string   // --region
	Profile string   // --aws-profile
	Params  []string // --param, each "key=value"

	// AWS looks up ${ssm:...}, ${cf:...}, ${s3:...} and ${aws:accountId}. If it is nil, they take their fallbacks.
	AWS AWS

	// Local is for runs that deploy nothing. The keys "service" and "provider"
	// become optional, "functions" and the stack's settings are not read,
	// and AWS is not asked for settings that only matter there.
	Local bool

	// SkipArtifactCheck accepts artifact directories that are missing or have no
	// Dockerfile, and build secrets that are missing, for commands that build nothing.
	SkipArtifactCheck bool
	// Only names the sandboxes that will be used; empty means all. The others are validated and returned, but their
	// directories are not checked, and their AWS variables are not looked up. Only the names of functions are read. The
	// result cannot be deployed.
	Only []string

	// Image stands for a service whose one sandbox is that ready image, with no app. No file is read, and only Region and
	// ImageMemory apply.
	Image string
	// ImageMemory is its minimumMemory, or zero for the default.
	ImageMemory int
}

const example = `  service: my-service
  provider:
    name: aws
  sandboxes:
    app:
      artifact: ./app   # a directory with a Dockerfile`

// loader holds the state of one Load.
type loader struct {
	options   Options
	printing  bool // nothing will be deployed, so settings that sandpit cannot deploy are accepted
	report    *report
	files     *fileReader
	variables *resolver
	top       setting           // the whole file
	claimed   map[string]string // the key path that each name in the template belongs to
	// secretOrigins are the short names of the files that gave a build secret, or a part of one.
	secretOrigins []string
}

// Load reads and validates a configuration. It returns all mistakes together, in one [*Error].
func Load(options Options) (*Service, error) {
	if options.Image != "" {
		return loadImage(options)
	}
	return newLoader(options).load()
}

func newLoader(options Options) *loader {
	return &loader{options: options, report: &report{}, claimed: map[string]string{}}
}

func (l *loader) load() (*Service, error) {
	dir, err := filepath.Abs(l.options.Dir)
	if err != nil {
		return nil, fmt.Errorf("finding the working directory: %w", err)
	}
	l.files = &fileReader{report: l.report, base: dir}

	service := l.read(dir)
	if err := l.failure(); err != nil {
		return nil, err
	}
	service.Warnings, service.Inputs = sorted(l.report.warnings), l.files.inputs
	service.SecretFiles = l.secretFiles(service)
	return service, nil
}

// failure returns the mistakes reported so far, or nil.
func (l *loader) failure() error {
	if len(l.report.problems) == 0 {
		return nil
	}
	return &Error{Problems: sorted(l.report.problems), Warnings: sorted(l.report.warnings), Inputs: l.files.inputs}
}

// read returns nil if it has reported that the file is missing or unusable.
func (l *loader) read(dir string) *Service {
	file := l.findFile(dir)
	if file == "" {
		return nil
	}
	at := position{file: l.files.shortName(file)}
	root := l.files.document(file)
	switch root.kind {
	case mappingKind:
	case unknownKind:
		return nil
	case nullKind:
		l.report.add(fatal, at, "", "the file is empty; start with:\n\n%s", example)
		return nil
	default:
		l.report.add(fatal, at, "", "expected a mapping, found %s; start with:\n\n%s", root, example)
		return nil
	}

	l.variables = &resolver{
		options: l.options, files: l.files, dir: filepath.Dir(file), root: root, started: time.Now(),
		params: l.parseParams(), documents: map[string]*node{}, results: map[evaluation]*result{}, answers: map[string]answer{},
	}
	l.top = setting{loader: l, value: root, at: at}
	return l.readService(file, l.top)
}

// findFile returns the configuration's absolute path, or reports why there is none.
func (l *loader) findFile(dir string) string {
	readable := slices.Concat(yamlExtensions, []string{".json"})
	var candidates []string
	if l.options.File != "" {
		candidates = []string{absolute(dir, l.options.File)}
	} else {
		for _, extension := range slices.Concat(readable, []string{".toml"}, scriptExtensions) {
			candidates = append(candidates, filepath.Join(dir, "serverless"+extension))
		}
	}

	for _, path := range candidates {
		l.files.addInput(path)
		if _, err := os.Stat(path); os.IsNotExist(err) {
			continue
		}
		if !hasExtension(path, readable) {
			l.report.add(fatal, position{file: l.files.shortName(path)}, "",
				"sandpit reads only .yml, .yaml and .json files; write the configuration as serverless.yml, or name such a file with --config")
			return ""
		}
		return path
	}

	if l.options.File != "" {
		l.report.add(fatal, position{}, "--config", "%s does not exist; correct the path", candidates[0])
	} else if near := misnamedFile(dir); near != "" {
		l.report.add(fatal, position{}, "", "there is no serverless.yml in %s, but there is %q; rename it, or pass it with --config", dir, near)
	} else {
		l.report.add(fatal, position{}, "", "there is no serverless.yml in %s; change to the service's directory, pass --config, or create one:\n\n%s", dir, example)
	}
	return ""
}

// misnamedFile returns the file in dir that was probably meant as the configuration, or "".
func misnamedFile(dir string) string {
	entries, _ := os.ReadDir(dir) // it is only a hint
	var names []string
	for _, entry := range entries {
		if !entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return nearest("serverless.yml", names)
}

func (l *loader) parseParams() map[string]string {
	params := map[string]string{}
	for _, param := range l.options.Params {
		key, value, found := strings.Cut(param, "=")
		key = strings.TrimSpace(key)
		if !found || key == "" {
			l.report.add(fatal, position{}, "--param", "expected key=value, found %q", truncate(param))
			continue
		}
		params[key] = value
	}
	return params
}

// flagOr returns a command-line flag as a setting or, if it was not given, the
// provider's key.
func (l *loader) flagOr(flag, value string, provider setting, key string) setting {
	if value == "" {
		return provider.get(key)
	}
	return setting{loader: l, value: literalNode(value), path: flag}
}
