package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
)

// gitCommands holds git's arguments for each address of the git source.
var gitCommands = map[string]string{
	"sha1":           "rev-parse --short HEAD",
	"commit":         "rev-parse HEAD",
	"branch":         "rev-parse --abbrev-ref HEAD",
	"describe":       "describe --always",
	"describeLight":  "describe --always --tags",
	"message":        "log -1 --no-show-signature --format=%B",
	"messageSubject": "log -1 --no-show-signature --format=%s",
	"messageBody":    "log -1 --no-show-signature --format=%b",
	"user":           "config user.name",
	"email":          "config user.email",
	"isDirty":        "status --porcelain",
	"repository":     "rev-parse --show-toplevel",
	"tags":           "tag --points-at HEAD",
}

func (r *resolver) git(address string) (*node, error) {
	command, known := gitCommands[address]
	if !known {
		return nil, fmt.Errorf("${git:%s} is unknown; %s", truncate(address), suggest(address, slices.Sorted(maps.Keys(gitCommands))))
	}
	output, err := once(r, "git "+command, func() (string, error) { return runGit(r.dir, command) })
	switch {
	case err != nil:
		return nil, err
	case address == "isDirty":
		return &node{kind: boolKind, text: strconv.FormatBool(output != "")}, nil
	case address == "repository":
		return literalNode(path.Base(output)), nil
	case address == "tags" && output == "":
		return r.git("sha1")
	case address == "tags":
		return literalNode(strings.ReplaceAll(output, "\n", "::")), nil
	}
	return literalNode(output), nil
}

// runGit treats any failure as a missing value, so that the fallback applies outside a checkout.
func runGit(dir, command string) (string, error) {
	// Without the flag, "status" writes to the repository.
	git := exec.Command("git", append([]string{"--no-optional-locks"}, strings.Fields(command)...)...)
	git.Dir = dir
	output, err := git.Output()
	if err == nil {
		return strings.TrimSpace(string(output)), nil
	}
	stderr := ""
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		stderr, _, _ = strings.Cut(string(exit.Stderr), "\n")
	}
	return "", noValue(`make "git %s" work here (%s)`, command, cmp.Or(stderr, err.Error()))
}
