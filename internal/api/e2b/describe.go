package e2b

import (
	"cmp"
	"net"
	"net/http"
	"time"

	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
)

// phase is one of E2B's two states. An ended sandbox has none.
type phase string

const running, paused phase = "running", "paused"

func phaseOf(vm *engine.Handle) phase {
	if now := vm.Status().State; now == engine.Suspending || now == engine.Suspended {
		return paused
	}
	return running
}

// sandbox is the reply to a create, a connect or a fork.
type sandbox struct {
	SandboxID          string `json:"sandboxID"`
	TemplateID         string `json:"templateID"`
	Alias              string `json:"alias"`
	ClientID           string `json:"clientID"`
	EnvdVersion        string `json:"envdVersion"`
	Domain             string `json:"domain"`
	EnvdAccessToken    string `json:"envdAccessToken,omitempty"`
	TrafficAccessToken string `json:"trafficAccessToken,omitempty"`
}

type listedSandbox struct {
	sandbox
	State      phase             `json:"state"`
	StartedAt  time.Time         `json:"startedAt"`
	EndAt      time.Time         `json:"endAt"`
	CPUCount   int               `json:"cpuCount"`
	MemoryMB   int               `json:"memoryMB"`
	DiskSizeMB int               `json:"diskSizeMB"`
	Metadata   map[string]string `json:"metadata"`
}

type sandboxDetail struct {
	listedSandbox
	AllowInternetAccess bool    `json:"allowInternetAccess"`
	Network             network `json:"network"`
	Lifecycle           struct {
		OnTimeout  string `json:"onTimeout"`
		AutoResume bool   `json:"autoResume"`
	} `json:"lifecycle"`
}

func (s *Server) sandboxOf(c *call, vm *engine.Handle) sandbox {
	image, _ := s.Control.Catalog.Image(vm.Version.ARN) // under dev it may have been withdrawn
	domain := s.Domain
	if _, port, _ := net.SplitHostPort(c.r.Host); port != "" { // a proxy in front may listen on another than the server does
		domain += ":" + port
	}
	return sandbox{
		SandboxID: vm.ID, TemplateID: vm.Version.Name, Alias: cmp.Or(s.Control.SandboxName(image), vm.Version.Name),
		ClientID: "sandpit", EnvdVersion: envdVersion, Domain: domain,
	}
}

func (s *Server) giveAccessToken(c *call, vm *engine.Handle) string {
	token := s.token(accessToken, vm, c.Caller.Key)
	s.stateOf(vm).accessTokens.Store(token, nil)
	return token
}

func (s *Server) listedOf(c *call, vm *engine.Handle) listedSandbox {
	size := vm.Version.Size()
	return listedSandbox{
		sandbox: s.sandboxOf(c, vm), State: phaseOf(vm), StartedAt: timeOf(vm.StartedAt), EndAt: timeOf(vm.Deadline()),
		CPUCount: size.CPUs, MemoryMB: size.MemoryMiB, DiskSizeMB: size.DiskGiB << 10, Metadata: control.Metadata(vm),
	}
}

// timeOf keeps the milliseconds, which is all that JavaScript's dates hold. So a time that an SDK sends back compares as equal.
func timeOf(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }

func (s *Server) get(c *call, vm *engine.Handle) error {
	own := vm.Private().Egress
	detail := sandboxDetail{listedSandbox: s.listedOf(c, vm), Network: networkOf(own), AllowInternetAccess: !own.Restricted && !vm.Version.Egress.Restricted}
	detail.EnvdAccessToken = s.giveAccessToken(c, vm)
	detail.Network.AllowPublicTraffic, detail.Network.MaskRequestHost = new(s.isPublic(vm)), vm.Ports.Host
	detail.Lifecycle.OnTimeout, detail.Lifecycle.AutoResume = "kill", vm.AutoResumes()
	if vm.SuspendAtDeadline {
		detail.Lifecycle.OnTimeout = "pause"
	}
	return c.reply(http.StatusOK, detail)
}
