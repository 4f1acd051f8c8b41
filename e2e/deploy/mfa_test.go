//go:build unix

package deploy

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/creack/pty"

	"github.com/sandpit/sandpit/internal/testkit"
)

const mfaPrompt = "MFA code for arn:aws:iam::123456789012:mfa/ann: "

// onTerminal runs a command whose stderr is a terminal, as is its stdin unless one is given. It types the answer, if any, at the prompt.
func (p *project) onTerminal(command string, stdin *os.File, answer string) (shown, stdout string, err error) {
	ctx, cancel := context.WithTimeout(p.t.Context(), timeout)
	defer cancel()
	keyboard, terminal, err := pty.Open()
	testkit.Check(p.t, err)
	defer keyboard.Close()
	var out strings.Builder
	cmd := p.Command(ctx, strings.Fields(command)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, &out, terminal
	if stdin != nil {
		cmd.Stdin = stdin
	}
	testkit.Check(p.t, cmd.Start())
	terminal.Close()
	screen := testkit.Watch(p.t, keyboard)
	if answer != "" {
		screen.Await(mfaPrompt)
		must(keyboard.WriteString(answer))
	}
	err = cmd.Wait()
	<-screen.Ended
	return screen.String(), out.String(), err
}

func profileWithMFA(p *project) {
	p.write("aws-config", "[profile base]\naws_access_key_id = test\naws_secret_access_key = test\n[profile admin]\nsource_profile = base\n"+
		"role_arn = arn:aws:iam::123456789012:role/admin\nmfa_serial = arn:aws:iam::123456789012:mfa/ann\n")
	p.Env = append(p.Env, "AWS_CONFIG_FILE="+filepath.Join(p.Dir, "aws-config"))
	p.configure("profile: admin", "    description: of ${aws:accountId}") // which loads the settings a second time
	var codes []string
	p.aws.intercept("AssumeRole", func(w http.ResponseWriter, form url.Values) bool {
		codes = append(codes, form.Get("TokenCode"))
		return form.Get("TokenCode") != "123456" && refuse(w, http.StatusForbidden, "AccessDenied", "MultiFactorAuthentication failed with invalid MFA one time pass code.")
	})

	shown, stdout, err := p.onTerminal("deploy", nil, "123456\n")
	testkit.Check(p.t, err)
	testkit.Contains(p.t, shown, deployed)
	equal(p.t, "prompts and stdout", []any{strings.Count(shown, mfaPrompt), stdout}, []any{1, ""})

	for answer, message := range map[string]string{"654321\n": "Wait for the device's next one", "12\n": "an MFA code is six digits"} {
		shown, _, err = p.onTerminal("deploy", nil, answer)
		equal(p.t, "failed", err != nil, true)
		testkit.Contains(p.t, shown, message)
	}
	p.aws.locked(func() { equal(p.t, "codes", codes, []string{"123456", "654321"}) })

	const refusal = `the AWS profile "admin" needs an MFA code`
	piped, writer, err := os.Pipe()
	testkit.Check(p.t, err)
	defer piped.Close()
	must(writer.WriteString("123456\n"))
	writer.Close()
	shown, _, _ = p.onTerminal("deploy", piped, "")
	testkit.Contains(p.t, shown, refusal, "aws configure export-credentials --profile admin")
	equal(p.t, "what is left in the pipe", string(must(io.ReadAll(piped))), "123456\n")

	p.configure("profile: admin\n  stackName: ${ssm:/stack}", "") // which mcp needs before its first call
	shown, _, _ = p.onTerminal("mcp", nil, "")
	testkit.Contains(p.t, shown, refusal)
}
