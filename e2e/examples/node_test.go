//go:build linux

package examples

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestNodeExamples(t *testing.T) {
	bases := newMirror(t)
	bases.addNode()

	t.Run("minimal", func(t *testing.T) {
		p := newProject(t, "minimal")
		p.dev("--registry-mirror", bases.Address)
		testkit.Contains(t, p.succeed("invoke", "--sandbox", "app", "--path", "/hello", "--data", "hi"), `{"method":"POST","path":"/hello","body":"hi"}`)
	})

	t.Run("complete", func(t *testing.T) {
		p := newProject(t, "complete")
		dev, _ := p.dev("--registry-mirror", bases.Address)
		invoke := func(payload string) (reply struct{ Greeting, SnapshotID, MicroVMID, Nonce, Payload string }) {
			testkit.Check(t, json.Unmarshal([]byte(p.succeed("invoke", "--sandbox", "api", "--payload", payload)), &reply))
			if reply.Greeting != "Hello" || reply.Payload != payload || reply.SnapshotID == "" {
				t.Errorf("the reply for %s is %+v", payload, reply)
			}
			return reply
		}
		if a, b := invoke("tenant-1"), invoke("tenant-2"); a.SnapshotID != b.SnapshotID || a.Nonce == b.Nonce || a.MicroVMID == b.MicroVMID {
			t.Errorf("two MicroVMs should share only the snapshot's id:\n%+v\n%+v", a, b)
		}

		id := p.succeed("run", "--sandbox", "api")
		for _, hook := range []string{"suspend", "resume", "terminate"} {
			p.succeed(hook, id)
			testkit.Check(t, dev.Await(p.ctx, strings.TrimPrefix(id, "microvm-")[:8]+"  hook "+hook, 1))
		}
		testkit.Contains(t, dev.Stderr.String(), "hook ready", "hook validate")
	})
}
