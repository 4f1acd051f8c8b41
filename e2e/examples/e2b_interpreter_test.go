//go:build linux

package examples

import (
	"encoding/base64"
	"fmt"
	"image"
	_ "image/png"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
)

func testWarm(t *testing.T, in *interpreter) {
	const code = `import sys; ["pandas" in sys.modules, "matplotlib.pyplot" in sys.modules, {"pd", "plt", "frame"} & set(globals()), len(Out)]`
	for _, first := range []cell{python(code), in.create("{}").cell(code)} {
		e := in.run(first)
		same(t, e.text, "[True, True, set(), 0]")
		same(t, e.count, 1)
	}
	same(t, in.run(python("x = 1")).count, 2)
}

func testOutput(t *testing.T, in *interpreter) {
	e := in.run(python(`
import ctypes, os, subprocess, sys
print("python", end=" ")
os.system("printf 'shell '; printf 'shell ' >&2")
ctypes.CDLL(None).printf(b"c ")
word = "bang"
!echo {word}; printf 'bang ' >&2
print("python", file=sys.stderr)
os.write(1, b"\xff\xe2\x80"); __import__("time").sleep(0.2); os.write(1, b"\xa8\n\n");`))
	same(t, e.stdout, "python shell c bang\n\ufffd\u2028\n\n")
	same(t, e.stderr, "shell bang python\n")
	same(t, len(e.results), 0)

	// Each event comes while the cell is still waiting.
	e = in.start(python("print('early')\nwhile not os.path.exists('go'): __import__('time').sleep(0.05)")).await("stdout").await("keepalive")
	in.shell("touch go")
	same(t, e.finish().stdout, "early\n")

	if got := in.run(python("print('é' * 3_000_000, end='')")).stdout; got != strings.Repeat("é", 3_000_000) {
		t.Errorf("a long output has %d bytes", len(got))
	}

	// A process in the background is not blocked by its output, nor is that given to a later cell.
	in.run(python(`child = subprocess.Popen("until [ -e now ]; do sleep 0.05; done; seq 100000; touch done", shell=True)`))
	in.shell("touch now; until [ -e done ]; do sleep 0.05; done")
	same(t, in.run(python("print(child.wait())")).stdout, "0\n")
}

func testResults(t *testing.T, in *interpreter) {
	same(t, in.run(python("'a'")).text, "a")
	same(t, len(in.run(python("None")).results), 0)
	same(t, len(in.run(python("")).results), 0)
	same(t, in.run(python("import asyncio\ntask = asyncio.create_task(asyncio.sleep(0.01, 7))\nawait asyncio.sleep(0, 6)")).text, "6")
	same(t, in.run(python("await task")).text, "7")
	same(t, in.run(python("asyncio.run(asyncio.sleep(0, 8))")).text, "8")

	same(t, in.run(python(`
class Rich:
    def _repr_mimebundle_(self, **_):
        return {
            "text/plain": "t", "text/html": "h", "text/markdown": "m", "text/latex": "l", "image/svg+xml": "s",
            "application/javascript": "j", "image/png": b"png", "image/jpeg": b"jpg", "application/pdf": b"pdf",
            "application/json": {"a": [float("nan"), float("inf"), 1]}, "text/x-own": "o",
        }
display(Rich())
2`)).results, []map[string]any{{
		"type": "result", "is_main_result": false, "text": "t", "html": "h", "markdown": "m", "latex": "l", "svg": "s",
		"javascript": "j", "png": "cG5n", "jpeg": "anBn", "pdf": "cGRm",
		"json": map[string]any{"a": []any{nil, nil, 1.0}}, "extra": map[string]any{"text/x-own": "o"},
	}, {"type": "result", "is_main_result": true, "text": "2"}})

	frame := in.run(python(`import pandas as pd; pd.DataFrame({"n": [1.5, None], 7: pd.to_datetime(["2020-01-02", None])})`)).results[0]
	same[any](t, frame["data"], map[string]any{"n": []any{1.5, nil}, "7": []any{"2020-01-02T00:00:00", nil}})
	testkit.Contains(t, fmt.Sprint(frame["html"]), "<table")
	same(t, in.run(python(`pd.DataFrame({"n": range(100_001)})`)).results[0]["data"], nil)

	for code, want := range map[string]int{
		"import matplotlib.pyplot as plt; plt.plot([1, 2]);":                                             1,
		"%matplotlib inline\nimport matplotlib.pyplot as plt\nplt.plot([1]); plt.show(); plt.plot([2]);": 2,
		"from PIL import Image; Image.new('RGB', (3, 2))":                                                1,
		"from PIL import Image; Image.new('RGB', (3, 2)).show()":                                         1,
	} {
		results := in.run(python(code)).results
		if len(results) != want {
			t.Errorf("%s\ngave %d results, want %d", code, len(results), want)
		}
		for _, result := range results {
			_, _, err := image.Decode(base64.NewDecoder(base64.StdEncoding, strings.NewReader(fmt.Sprint(result["png"]))))
			testkit.Check(t, err)
		}
	}
}

func testErrors(t *testing.T, in *interpreter) {
	e := in.fail("ZeroDivisionError", python("kept = 1\ndef divide(): return kept / 0\nprint('before')\ndivide()"))
	same(t, []string{e.stdout, e.stderr, e.err.Value}, []string{"before\n", "", "division by zero"})
	testkit.Contains(t, e.err.Traceback, "line 2, in divide", "return kept / 0")
	if strings.Contains(e.err.Traceback, "\x1b") || strings.Contains(e.err.Traceback, "dist-packages") {
		t.Errorf("the traceback has colours or the kernel's frames:\n%s", e.err.Traceback)
	}
	for code, name := range map[string]string{
		"1 +": "SyntaxError", "if 1:\n  a\n b": "IndentationError", "%nothing": "UsageError", "input('Name?')": "EOFError",
		"exit()": "SystemExit", "quit(2)": "SystemExit", "raise SystemExit(1)": "SystemExit",
		"await __import__('asyncio').sleep(0); {}[0]": "KeyError", "display({'text/html': 'x' * 40_000_000}, raw=True)": "ResultTooLarge",
	} {
		same(t, in.fail(name, python(code)).stderr, "")
	}
	same(t, in.run(python("import os\nif child := os.fork(): os.waitpid(child, 0)\nkept")).text, "1")
	same(t, in.run(python("kept + 1")).text, "2")
}

func testRequests(t *testing.T, in *interpreter) {
	for body, message := range map[string]string{
		`{`: "not JSON", `[]`: "JSON object", `{}`: "code is required", `{"code": 1}`: "code must be a string",
		`{"code": "", "language": "r"}`:                         "'r' is not supported",
		`{"code": "", "language": "python", "context_id": "a"}`: "not both",
		`{"code": "", "env_vars": {"A=": "b"}}`:                 "'A='",
	} {
		testkit.Contains(t, in.call(400, "POST", "/execute", body), message)
	}
	testkit.Contains(t, in.call(400, "POST", "/contexts", `{"language": "java"}`), "'java'", "python")
	testkit.Contains(t, in.call(400, "POST", "/contexts", `{"cwd": "/missing"}`), "/missing")
	testkit.Contains(t, in.call(400, "POST", "/contexts", `{"cwd": "/root"}`), "may enter")
	in.call(404, "GET", "/other", "")

	// Before a first request with a chunked body, the endpoint waits for the answer to a handshake.
	conn := testkit.Must(in.Dial(t.Context(), 49999))(t)
	defer conn.Close()
	testkit.Must(conn.Write([]byte{0x16, 3, 1}))(t)
	defer time.AfterFunc(timeout/12, func() { conn.Close() }).Stop()
	// Without the header, the endpoint would send its next request on a connection that is closing.
	testkit.Contains(t, string(testkit.Must(io.ReadAll(conn))(t)), "not TLS", "Connection: close\r\n")

	large := strings.Repeat(" ", 16<<20+1)
	testkit.Contains(t, in.call(413, "POST", "/execute", large), "16 MiB")
	chunked := in.send(t.Context(), "POST", "/execute", io.MultiReader(strings.NewReader(large)))
	defer chunked.Body.Close()
	same(t, chunked.StatusCode, 413)
	testkit.Must(io.ReadAll(chunked.Body))(t)

	testkit.Contains(t, in.call(200, "POST", "/execute", `{"code": "6*7", "context_id": null, "language": null, "env_vars": null}`), `"42"`)
	same(t, in.run(python("len('"+strings.Repeat("x", 300_000)+"')")).text, "300000")
}

func testContexts(t *testing.T, in *interpreter) {
	first := in.contexts()[0]
	same(t, first, codeContext{first.ID, "python", "/home/user"})
	in.run(python("x = 1"))
	same(t, in.run(first.cell("x")).text, "1")
	same(t, in.run(cell{Code: "x", Language: "python"}).text, "1")

	in.shell("echo 'value = 5' >/tmp/mine.py")
	second := in.create(`{"cwd": "/tmp"}`)
	same(t, in.contexts(), []codeContext{first, {second.ID, "python", "/tmp"}})
	in.fail("NameError", second.cell("x"))
	same(t, in.run(second.cell("import mine, os; os.getcwd(), mine.value")).text, "('/tmp', 5)")

	const stuck = "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); print(); time.sleep(1000)"
	running := in.start(second.cell(stuck)).await("stdout")
	in.call(200, "POST", "/contexts/"+second.ID+"/restart", "")
	testkit.Contains(t, running.finish().err.Value, "restarted")
	same(t, in.fail("NameError", second.cell("mine")).count, 1)

	running = in.start(second.cell(stuck)).await("stdout")
	waiting := in.start(second.cell("1"))
	in.call(200, "DELETE", "/contexts/"+second.ID, "")
	testkit.Contains(t, running.finish().err.Value, "deleted")
	testkit.Contains(t, waiting.finish().err.Value, "deleted")
	same(t, in.contexts(), []codeContext{first})
	in.call(404, "DELETE", "/contexts/"+second.ID, "")
	in.call(404, "POST", "/contexts/"+second.ID+"/restart", "")
	testkit.Contains(t, in.call(404, "POST", "/execute", `{"code": "", "context_id": "`+second.ID+`"}`), second.ID)

	in.call(200, "DELETE", "/contexts/"+first.ID, "")
	in.fail("NameError", python("x"))
}

func testTurns(t *testing.T, in *interpreter) {
	first := in.start(python("import os, time\nprint()\nwhile not os.path.exists('go'): time.sleep(0.05)\norder = [1]")).await("stdout")
	second := in.start(python("order.append(2)"))
	third := in.start(python("order"))
	in.run(in.create("").cell("open('go', 'w').close()"))
	same(t, []int{first.finish().count, second.finish().count, third.finish().count}, []int{1, 2, 3})
	same(t, third.text, "[1, 2]")
}

func testInterrupts(t *testing.T, in *interpreter) {
	in.run(python("import asyncio, time; kept = 1"))
	for _, code := range []string{
		"print()\nwhile True: pass", "print(); time.sleep(1000)", "!echo; sleep 1000", "while True: print('x' * 10000)",
		"while True: print(); display('x' * 100000)", "while True: print(); await asyncio.sleep(0.01)",
	} {
		in.start(python(code)).await("stdout").disconnect()
		e := in.run(python("await asyncio.sleep(0.05); kept"))
		same(t, []string{e.text, e.stdout}, []string{"1", ""})
	}

	// A cell whose client leaves while it waits is never run.
	running := in.start(python("print(); time.sleep(1000)")).await("stdout")
	in.start(python("kept = 2")).disconnect()
	in.run(in.create("").cell("import time; time.sleep(0.5)"))
	running.disconnect()
	same(t, in.run(python("kept")).text, "1")
}

func testDeaths(t *testing.T, in *interpreter) {
	for _, code := range []string{
		"import os; os._exit(0)",
		"import ctypes; ctypes.string_at(0)",
		"import os, time\nif os.fork(): os._exit(0)\ntime.sleep(1000)",
		"!pkill python; sleep 1000",
		"!pkill -9 -f python; sleep 1000",
		"hoard = []\nwhile True: hoard.append(b'x' * 50_000_000)",
	} {
		same(t, in.fail("DeadKernelError", python("print('last words')\n"+code)).stdout, "last words\n")
		same(t, in.run(python("1")).count, 1)
	}
	in.shell("pkill runcode; pkill -9 python; while pgrep -r R,S,D python; do sleep 0.05; done")
	testkit.Contains(t, in.run(python("1")).stderr, "variables are lost")
}

// printVariables has a cell for each kernel.
var printVariables = []cell{
	python(`import os; print(*(os.environ.get(name, "-") for name in ["KEPT", "DROPPED", "CELL", "E2B_SANDBOX_ID"]))`),
	bash(`sh -c 'echo "${KEPT--} ${DROPPED--} ${CELL--} $E2B_SANDBOX_ID"'`),
	javascript(`console.log(...["KEPT", "DROPPED", "CELL", "E2B_SANDBOX_ID"].map((name) => process.env[name] ?? "-"))`),
}

func testVariables(t *testing.T, in *interpreter) {
	for _, c := range printVariables {
		same(t, in.run(c.with("CELL", "it's\n$x")).stdout, "launch launch it's\n$x "+in.ID+"\n")
		same(t, in.run(c.with("KEPT", "cell")).stdout, "cell launch - "+in.ID+"\n")
		same(t, in.run(c).stdout, "launch launch - "+in.ID+"\n")
	}
	testkit.Contains(t, in.run(python("!echo $E2B_SANDBOX $E2B_TEMPLATE_ID")).stdout, "true ", "code-interpreter-v1")
}

func testClones(t *testing.T, in *interpreter) {
	seen := map[string]bool{}
	draw := func(from *interpreter, c cell) {
		t.Helper()
		for _, number := range strings.Fields(from.run(c).stdout) {
			if seen[number] {
				t.Errorf("%s gave %s twice", c.Code, number)
			}
			seen[number] = true
		}
	}
	const random = "import numpy, random; print(random.random(), numpy.random.rand())"
	const bashRandom = "echo $RANDOM-$RANDOM-$RANDOM"
	draw(in, python(random))
	draw(launch(t, in.client, client.Launch{Sandbox: "code-interpreter-v1"}), python(random))
	draw(in, in.create("").cell(random))
	draw(in, in.create("").cell(random))
	for _, c := range printVariables {
		in.run(c)
	}
	draw(in, bash(bashRandom))

	// The copies' run hooks come while this holds Python's lock.
	in.start(in.create("").cell("print(); sum(range(10**14))")).await("stdout")
	saved := testkit.Must(in.Save(t.Context(), "saved"))(t)
	fork := newInterpreter(t, in.client, testkit.Must(in.Fork(t.Context(), client.Fork{}))(t)[0])
	restored := launch(t, in.client, client.Launch{Image: saved.Name, Env: []string{"KEPT=new"}})
	for _, c := range printVariables {
		same(t, fork.run(c).stdout, "launch launch - "+fork.ID+"\n")
		same(t, restored.run(c).stdout, "new - - "+restored.ID+"\n")
	}
	for _, clone := range []*interpreter{in, fork, restored} {
		draw(clone, python("print(random.random(), numpy.random.rand())"))
		draw(clone, bash(bashRandom))
	}
}

func testInstalls(t *testing.T, in *interpreter) {
	in.shell(`cd "$(python -m site --user-site)"; echo 'version = 1' >added.py; echo 'version = 2' >pandas.py`)
	same(t, in.run(python("import added; added.version")).text, "1")
	in.call(200, "POST", "/contexts/"+in.contexts()[0].ID+"/restart", "")
	same(t, in.run(python("import pandas; pandas.version")).text, "2")
}

func testBash(t *testing.T, in *interpreter) {
	e := in.run(bash("cd /tmp; x='a!b'\nf() {\n\techo \"$x $PWD\"\n}\ncat; sleep 0 & wait; echo warning >&2"))
	same(t, []string{e.stdout, e.stderr}, []string{"", "warning\n"})
	same(t, in.fail("ExitStatus", bash("(exit 3)")).err.Value, "3")
	testkit.Contains(t, in.fail("ExitStatus", bash("if then")).stderr, "syntax error")
	in.fail("ExitStatus", bash("echo 'open"))
	for _, code := range []string{"echo; while :; do :; done", "g() { echo; sleep 1000; }; while :; do g; done"} {
		in.start(bash(code).with("CELL", "left")).await("stdout").disconnect()
	}
	e = in.run(bash("f; echo -n $CELL"))
	same(t, []any{e.stdout, e.stderr, e.count}, []any{"a!b /tmp\n", "", 7})
	in.fail("DeadKernelError", bash("exit"))
	same(t, in.run(bash("pwd")).stdout, "/home/user\n")
}

func testNode(t *testing.T, in *interpreter) {
	e := in.run(javascript(`const kept = await Promise.resolve(1); console.log("x".repeat(200000)); console.error("e"); ({kept})`))
	same(t, []any{len(e.stdout), e.stderr, e.text}, []any{200001, "e\n", "{ kept: 1 }"})
	same(t, in.run(javascript(`const kept = 2; "\u2028" + kept`)).text, "\u20282")
	in.shell(`mkdir -p node_modules/mine; echo 'exports.five = 5' >node_modules/mine/index.js`)
	same(t, in.run(javascript("/** a\n * module */\nimport { sep } from 'node:path'\nexport const exported = sep\nexported")).text, "/")
	same(t, in.run(javascript("// imports\nimport mine, { five as v } from 'mine'\nimport * as os from 'node:os';\n"+
		"[mine.five, v, require('mine').five, os.type()].join()")).text, "5,5,5,Linux")
	same(t, in.run(javascript("(await import('node:os')).type() + ' import()'")).text, "Linux import()")
	same(t, in.fail("RangeError", javascript(`throw new RangeError("far")`)).err.Value, "far")
	same(t, in.fail("Error", javascript(`await Promise.reject(3)`)).err.Value, "3")
	in.fail("SyntaxError", javascript("1 +"))
	testkit.Contains(t, in.run(javascript(`Promise.reject(new Error("stray")); await new Promise((r) => setTimeout(r, 10))`)).stderr, "stray")
	for _, code := range []string{"console.log(); for (;;);", "console.log(); await new Promise(() => {})"} {
		in.start(javascript(code)).await("stdout").disconnect()
		same(t, in.run(javascript("kept")).text, "2")
	}
	in.fail("DeadKernelError", javascript("process.exit()"))

	in.run(typescript("enum Size { Small = 4 }\ninterface Box { size: Size }\nconst box: Box = { size: Size.Small }"))
	same(t, in.run(typescript("box.size as number")).text, "4")
	in.fail("SyntaxError", typescript("let a: = 1"))
}
