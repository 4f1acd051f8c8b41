//go:build linux

package agents

import (
	"bytes"
	"encoding/base64"
	"image"
	"image/png"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestMCPInAWorkspace(t *testing.T) {
	t.Parallel()
	s := newProject(t, config).dev(t)
	shared := testkit.WriteTree(t, t.TempDir(), map[string]string{"src/main": "code", "src/debug.log": "noise"})
	a := s.agent(t, "--name", "alice", "--user", "1234:1234", "--dir", shared)

	a.call("copy_in", arguments{"host_path": "src", "path": "/work", "exclude": []string{"*.log"}})
	equal(t, "the number of files copied in", len(a.call("list_files", arguments{"path": "/work"}).Entries), 1)
	a.fails("copy_in", arguments{"host_path": "../" + filepath.Base(shared) + "2", "path": "/work"}, "the only folder")
	testkit.Contains(t, a.call("exec", tool("link")).Stderr, "permission denied")
	mirror := tool("mirror", "/work/main", "/work/copy")
	mirror["timeout_seconds"] = 1
	equal(t, "whether the user could write in its folder", a.call("exec", mirror).TimedOut, true)

	var picture bytes.Buffer
	testkit.Check(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 4, 4))))
	a.call("write_file", arguments{"path": "/work/chart.png", "content": base64.StdEncoding.EncodeToString(picture.Bytes()), "encoding": "base64"})
	viewed := testkit.Must(a.CallTool(s.ctx, &sdk.CallToolParams{Name: "view_image", Arguments: arguments{"path": "/work/chart.png"}}))(t)
	if shown, ok := viewed.Content[0].(*sdk.ImageContent); !ok || shown.MIMEType != "image/png" || !bytes.Equal(shown.Data, picture.Bytes()) {
		t.Errorf("the picture came as %+v", viewed.Content[0])
	}

	a.call("write_file", arguments{"path": "/work/.git/config", "content": "theirs"})
	copied, _ := a.try("copy_out", arguments{"path": "/work", "host_path": "out"})
	testkit.Contains(t, copied, `"skipped":["out/.git"]`)
	a.call("copy_out", arguments{"path": "/work/main", "host_path": "."})
	a.call("copy_out", arguments{"path": "/work/main", "host_path": "new/"})
	for _, name := range []string{"out/copy", "main", "new/main"} {
		equal(t, name, string(testkit.Must(os.ReadFile(filepath.Join(shared, name)))(t)), "code")
	}

	given, _ := a.try("preview_url", arguments{"port": 8080})
	testkit.Check(t, a.Close())
	link := decode[struct{ URL string }](t, given).URL
	equal(t, "the file, through the link and after the session", visit(t, link).Must(http.MethodGet, "file?path=/work/main", ""), "code")

	vm := s.find(t, "alice")
	s.suspend(t, vm)
	equal(t, "the file in the next session", s.agent(t, "--name", "alice").call("read_file", arguments{"path": "/work/main"}).Content, "code")
	equal(t, "the MicroVMs", strings.Join(s.living(t), " "), vm.ID)
}

func TestMCPKeepsAWorkspaceWithItsOwnEngine(t *testing.T) {
	t.Parallel()
	p := newProject(t, config)
	a := p.agent(t, "--local", "--name", "alice")
	a.call("write_file", arguments{"path": "/note", "content": "kept"})
	testkit.Check(t, a.Close())
	equal(t, "the number of processes left", p.processes(), 0)
	equal(t, "the note", p.agent(t, "--local", "--name", "alice").call("read_file", arguments{"path": "/note"}).Content, "kept")
}
