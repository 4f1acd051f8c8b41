package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/sandpit/sandpit/internal/build/buildspec"
)

// looksLikeSource matches a value that was probably meant to say where the secret is.
var looksLikeSource = regexp.MustCompile(`^((\.{1,2}|~)/|(src|source|file|env)=|\$\{\w+\}$)`)

// secretReader reads build.secrets. Its messages never show what may be a secret's value.
type secretReader struct {
	serviceDir string
	// required is false for a command that builds nothing, which accepts a missing secret.
	required bool
}

// secretSource says where a secret is. If file and env are empty, name is tried as an environment variable and then as a
// file, as in `docker build`.
type secretSource struct {
	name, file, env string
	// variable is the ${...} expression that gave name, file or env, if any did.
	variable string
}

// readAll takes a mapping by id, or a list.
func (r secretReader) readAll(s setting) map[string][]byte {
	secrets, total := map[string][]byte{}, 0
	add := func(entry setting, id string, value []byte) {
		entry.check(cmp.Or(buildspec.CheckSecretID(id), buildspec.CheckSecretValue(value)))
		if _, repeated := secrets[id]; repeated {
			entry.refuse("an earlier secret has the same id; remove one of the two")
		}
		secrets[id], total = value, total+len(value)
	}
	if s.value.kind == mappingKind {
		for _, id := range s.keys() {
			if entry := s.get(id); !entry.absent() || entry.variable == "" {
				add(entry, id, r.readEntry(entry, id))
			}
		}
	} else {
		for _, item := range s.list() {
			if id, source, ok := readSecretItem(item); ok {
				add(item, id, r.fetch(item, source))
			}
		}
	}
	if total > buildspec.MaxTotalSecretBytes && len(secrets) > 1 {
		s.refuse("they are larger than %d KiB together; pass a key as the secret, and the rest encrypted in the artifact", buildspec.MaxTotalSecretBytes>>10)
	}
	if len(secrets) == 0 {
		return nil
	}
	return secrets
}

// readEntry takes the value itself, or a mapping like those of Compose's top-level "secrets".
func (r secretReader) readEntry(s setting, id string) []byte {
	switch text := s.value.text; {
	case s.absent():
		return r.fetch(s, secretSource{name: id})
	case s.value.isScalar():
		if s.variable == "" && (looksLikeSource.MatchString(text) || isFile(absolute(r.serviceDir, text))) {
			s.refuse("text here is the secret itself, but this looks like its location; write {file: PATH} or {environment: NAME}")
		}
		s.loader.secretOrigins = append(s.loader.secretOrigins, s.value.sourceFiles()...)
		return []byte(text)
	}
	s.allow("file", "environment", "src", "env")
	if s.value.kind != mappingKind {
		return nil
	}
	return r.fetch(s, readSecretSource(s, id))
}

func readSecretSource(s setting, name string) secretSource {
	source := secretSource{name: name}
	read := func(key string) string {
		place := s.get(key)
		source.variable = cmp.Or(source.variable, place.variable)
		return place.optionalText()
	}
	source.file, source.env = cmp.Or(read("file"), read("src")), cmp.Or(read("environment"), read("env"))
	return source
}

// firstText returns the text of the first of keys that has any, and the variable that gave it.
func firstText(s setting, keys ...string) (text, variable string) {
	for _, key := range keys {
		if place := s.get(key); place.optionalText() != "" && text == "" { // the later keys are checked too
			text, variable = place.value.text, place.variable
		}
	}
	return text, variable
}

// readSecretItem takes a name, the text of `docker build --secret`, or a mapping.
func readSecretItem(s setting) (id string, source secretSource, ok bool) {
	const forms = "expected a name, id=ID,src=PATH or id=ID,env=NAME; to give the value itself, write ID: VALUE with no dash"
	if s.value.kind == mappingKind {
		s.allow("id", "file", "environment", "src", "env", "source", "target")
		id, _ = firstText(s, "target", "id", "source")
		if id == "" {
			s.refuse(`has no "id"; give the id of the Dockerfile's RUN --mount=type=secret`)
		}
		name, variable := firstText(s, "source", "id", "target")
		source = readSecretSource(s, name)
		if source.file == "" && source.env == "" {
			source.variable = cmp.Or(source.variable, variable)
		}
		return id, source, id != ""
	}
	text := s.value.text
	// Text from a variable is more likely the secret than its name, so it must not appear in messages as a name.
	if s.variable == "" && buildspec.CheckSecretID(text) == nil {
		return text, secretSource{name: text}, true
	}

	source.variable = s.variable
	fromEnv := false
	for field := range strings.SplitSeq(text, ",") {
		switch key, value, _ := strings.Cut(strings.TrimSpace(field), "="); strings.ToLower(key) {
		case "id":
			source.name = value
		case "src", "source":
			source.file = value
		case "env":
			source.env = value
		case "type":
			fromEnv = value == "env"
		default:
			if s.value.kind != unknownKind {
				s.refuse(forms)
			}
			return "", source, false
		}
	}
	if fromEnv {
		source.env, source.file = cmp.Or(source.env, source.file, source.name), ""
	}
	if source.name == "" {
		s.refuse(forms)
	}
	return source.name, source, source.name != ""
}

func (r secretReader) fetch(s setting, source secretSource) []byte {
	if source.file != "" && source.env != "" {
		s.refuse("names both a file and an environment variable; remove one of the two")
		return nil
	}
	variable := cmp.Or(source.env, source.name)
	if value, found := s.loader.variables.env(variable); found && source.file == "" {
		s.loader.secretOrigins = append(s.loader.secretOrigins, s.loader.variables.dotenvFiles[variable]...)
		return []byte(value)
	}
	var value []byte
	err := fmt.Errorf("the environment variable %s is not set; set it, or add it to .env", truncate(source.env))
	if source.env == "" {
		value, err = r.readFile(s.loader, cmp.Or(source.file, source.name))
	}
	if source.file == "" && errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("there is no environment variable or file called %[1]s; set one, or say where the secret is, as in %[1]s: {file: PATH}",
			truncate(source.name))
	}
	// The usual mistake is env: ${env:NAME}, which puts the secret where its name belongs.
	if err != nil && source.variable != "" {
		err = fmt.Errorf("%q gives no environment variable's name or readable file's path; "+
			"correct it, or to use a variable's value as the secret, write ID: ${…}", source.variable)
	}
	if r.required {
		s.check(err)
	}
	return value
}

// readFile returns the bytes as they are, since a secret need not be text.
func (r secretReader) readFile(l *loader, name string) ([]byte, error) {
	path := absolute(r.serviceDir, name)
	if rest, found := strings.CutPrefix(name, "~/"); found {
		if home, err := os.UserHomeDir(); err == nil {
			path = filepath.Join(home, rest)
		}
	}
	l.files.addInput(path)
	if isFile(path) {
		l.secretOrigins = append(l.secretOrigins, l.files.shortName(path))
	}
	value, err := readLimited(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		return nil, fmt.Errorf("%s cannot be read: %w; give a file's path from the directory of the configuration", path, err)
	}
	return value, nil
}
