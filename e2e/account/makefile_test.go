//go:build linux

package main

import (
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

// With -n, make only prints what it would run.
func TestMakeRefusesBeforeItBuilds(t *testing.T) {
	term := newTerminal(t)
	for line, complaint := range map[string]string{
		"make -n test-aws":                           "make test-aws ACCOUNT=",
		"make -n test-aws ACCOUNT=":                  "make test-aws ACCOUNT=",
		"ACCOUNT=000000000000 make -n test-aws":      "make test-aws ACCOUNT=",
		"make -n test test-aws ACCOUNT=000000000000": "by itself",
	} {
		if printed := term.fails(line); !strings.Contains(printed, complaint) || strings.Contains(printed, "go build") {
			t.Errorf("%s printed:\n%s", line, printed)
		}
	}
}

func TestOtherTargetsKeepTheirDummyKeys(t *testing.T) {
	term := newTerminal(t)
	term.env = append(term.env, "AWS_ACCESS_KEY_ID=own", "AWS_SECRET_ACCESS_KEY=own", "AWS_ENDPOINT_URL=http://127.0.0.1:2")
	for _, stray := range []string{"", "ACCOUNT=000000000000", "MAKECMDGOALS=test-aws"} {
		printed := term.succeeds("echo 'show: ; @env' | " + stray + " make -f Makefile -f - show ACCOUNT=000000000000")
		testkit.Contains(t, printed, "AWS_ACCESS_KEY_ID=test\n", "AWS_SECRET_ACCESS_KEY=test\n", "AWS_ENDPOINT_URL=http://127.0.0.1:1\n")
	}
}
