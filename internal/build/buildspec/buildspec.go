// Package buildspec holds what a sandbox's settings add to its Dockerfile, and the rules for them.
// The configuration, a server's API and the builders share it, so it imports none of them.
package buildspec

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"unicode/utf8"
)

// Limits on the values of secrets.
const (
	// MaxSecretBytes is BuildKit's.
	MaxSecretBytes = 500 << 10
	// MaxTotalSecretBytes lets all of a sandbox's fit in one request to a server.
	MaxTotalSecretBytes = 1 << 20
)

// FromParent begins a Dockerfile that builds on the files of an earlier build, which the builder supplies as ParentFile.
const (
	FromParent = "FROM scratch\nADD " + ParentFile + " /\n"
	ParentFile = "parent.tar"
)

// Login is for one registry.
type Login struct{ Host, User, Password string }

// Spec is zero for a plain `docker build`. It holds values only, never a path or the
// name of an environment variable, so it cannot make a server read anything.
//
// Its JSON is a stored format, and goes into fingerprints.
type Spec struct {
	Args map[string]string `json:"args,omitempty"`
	// Target is the stage to build. Empty means the last.
	Target string `json:"target,omitempty"`
	// Command replaces the image's CMD, unless it is nil. An empty one leaves only the ENTRYPOINT.
	Command []string `json:"command,omitzero"`
	// NoApp drops both CMD and ENTRYPOINT.
	NoApp bool `json:"noApp,omitempty"`
	// Secrets are for RUN --mount=type=secret, by id. They are never encoded.
	Secrets map[string][]byte `json:"-"`
	// Login, unless zero, comes before Docker's stored one for its host. It is never encoded.
	Login Login `json:"-"`
}

// IsZero does not count secrets, so that they leave no trace in a fingerprint.
func (s Spec) IsZero() bool {
	return len(s.Args) == 0 && s.Target == "" && s.Command == nil && !s.NoApp
}

// FrontendOptions returns the arguments and the target as BuildKit's Dockerfile frontend takes them.
func (s Spec) FrontendOptions() map[string]string {
	options := map[string]string{}
	for name, value := range s.Args {
		options["build-arg:"+name] = value
	}
	if s.Target != "" {
		options["target"] = s.Target
	}
	return options
}

// Check is for a spec that did not come from a configuration file.
func (s Spec) Check() error {
	var errs []error
	add := func(key string, err error) {
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", key, err))
		}
	}
	for name, value := range s.Args {
		add("build.args", CheckArg(name, value))
	}
	if s.Target != "" {
		add("build.target", CheckTarget(s.Target))
	}
	for _, arg := range s.Command {
		add("command", CheckText(arg))
	}
	if s.NoApp && s.Command != nil {
		add("command", errors.New("it is both none and a list; give one of them"))
	}
	for id, value := range s.Secrets {
		add("build.secrets", errors.Join(CheckSecretID(id), CheckSecretValue(value)))
	}
	return errors.Join(errs...)
}

var (
	argName   = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.-]*$`)
	stageName = regexp.MustCompile(`^[a-zA-Z][\w.-]*$`)
	// Compiled on use: so long a repeat would slow the start of every command.
	secretID = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w.-]{1,255}$`) })
)

// CheckArg never shows the value.
func CheckArg(name, value string) error {
	switch {
	case !argName.MatchString(name):
		return fmt.Errorf(`%.100q cannot name a build argument; use letters, digits, "_", "." and "-"`, name)
	case name == "BUILDKIT_SYNTAX":
		return errors.New("BUILDKIT_SYNTAX picks another frontend, but only the built-in one is supported; remove it")
	case name == "BUILDKIT_MULTI_PLATFORM":
		return errors.New("BUILDKIT_MULTI_PLATFORM asks for an index of images, but a sandbox has one image; remove it")
	}
	return CheckText(value)
}

// CheckText refuses what cannot reach a program unchanged, as an argument or a variable.
func CheckText(text string) error {
	if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
		return errors.New("the value holds a NUL character or is not UTF-8; encode it, for example as base64")
	}
	return nil
}

// CheckTarget accepts the names that FROM … AS does.
func CheckTarget(target string) error {
	if !stageName.MatchString(target) {
		return fmt.Errorf("%.100q cannot name a stage; give the name that follows AS in one of the Dockerfile's FROM lines", target)
	}
	return nil
}

// CheckSecretID does not show the id, in case a value was written in its place.
func CheckSecretID(id string) error {
	if !secretID().MatchString(id) {
		return errors.New(`a secret's id is letters, digits, "_", "." and "-"; give the id of the Dockerfile's RUN --mount=type=secret`)
	}
	return nil
}

// CheckSecretValue never shows the value.
func CheckSecretValue(value []byte) error {
	if len(value) > MaxSecretBytes {
		return fmt.Errorf("the secret is larger than %d KiB; pass a key as the secret, and the rest encrypted in the artifact", MaxSecretBytes>>10)
	}
	return nil
}
