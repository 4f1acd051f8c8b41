package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/sandpit/sandpit/internal/aws/mfa"
	"github.com/sandpit/sandpit/internal/util/termtext"
)

// unattended are the commands that ask nothing even on a terminal: mcp's input is its protocol, and serve outlasts any code.
var unattended = map[string]bool{"mcp": true, "serve": true}

// askMFA is an [mfa.Prompt]. It leaves alone an input that is not a terminal, since that is the command's own.
func (a *app) askMFA(ctx context.Context, serial string) (string, error) {
	if unattended[a.command] || !isTerminal(a.In) || !isTerminal(a.Err) {
		return "", mfa.ErrCannotAsk
	}
	fmt.Fprintf(a.Err, "MFA code for %s: ", termtext.Clean(serial))
	typed := make(chan string, 1)
	go func() { // a read cannot be interrupted
		line := make([]byte, 256)
		n, _ := a.In.Read(line) // a terminal gives one line
		typed <- string(line[:n])
	}()
	select {
	case <-ctx.Done():
		fmt.Fprintln(a.Err)
		return "", context.Cause(ctx)
	case line := <-typed:
		if code := regexp.MustCompile(`^\s*(\d{3}) ?(\d{3})\s*$`).FindStringSubmatch(line); code != nil {
			return code[1] + code[2], nil
		}
		return "", errors.New("an MFA code is six digits\nRun the command again, and give the code that the device shows")
	}
}
