package build_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestAProgramForAnotherProcessorIsNamed(t *testing.T) {
	p := newProject(t)
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		testkit.Skip(t, "busybox is not installed")
	}
	foreign, platform := testkit.ForeignProgram()
	p.write(map[string]string{"tool": foreign, "script": "#!/bin/tool\n", "text": "echo\n", "busybox": string(testkit.Must(os.ReadFile(busybox))(t))})
	const start = "FROM scratch\nCOPY --chmod=755 busybox /bin/sh\nCOPY --chmod=755 tool script text /bin/\nCMD [\"/app\"]\n"
	cause := " is for another processor: it is built for " + platform

	p.fail(start+`RUN ["tool"]`, "/bin/tool"+cause, "does not emulate")
	p.fail(start+`RUN ["/bin/script"]`, "/bin/tool, the interpreter of /bin/script,"+cause)
	p.fail(start+"RUN tool --version", "/bin/tool"+cause, "does not emulate")
	p.fail(start+"WORKDIR /bin\nRUN ./tool", "./tool"+cause)
	for _, complaint := range []string{"sh: 1: tool: Exec format error", "/bin/tool: 1: Syntax error", "bash: tool: cannot execute binary file"} {
		p.fail(start+"RUN echo '"+complaint+"'; exit 126", "/bin/tool"+cause)
	}
	p.fail(start+`RUN ["/bin/text"]`, "exec format error", "#! line")
	p.fail(start+"RUN echo 'sh: 1: /gone: Exec format error'; exit 126", "exit code 126", "another processor")
	p.fail(start+"RUN echo /bin/tool: too large; exit 1", "exit code 1", "Fix that command")
}
