// Package helm tests what the chart renders. e2e/cluster installs it.
package helm

import (
	"bytes"
	"errors"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/sandpit/sandpit/internal/testkit"
)

// object has the members of any kind that the tests look at.
type object struct {
	Kind     string
	Metadata struct{ Name string }
	Rules    []struct{ Resources, Verbs []string }
	Subjects []struct{ Name string }
	Spec     struct {
		Replicas *int
		Template struct{ Spec pod }
	}
}

type pod struct {
	Account         string          `yaml:"serviceAccountName"`
	AutomountToken  *bool           `yaml:"automountServiceAccountToken"`
	GraceSeconds    int             `yaml:"terminationGracePeriodSeconds"`
	HostPID         bool            `yaml:"hostPID"`
	HostIPC         bool            `yaml:"hostIPC"`
	HostNetwork     bool            `yaml:"hostNetwork"`
	SecurityContext securityContext `yaml:"securityContext"`
	Containers      []container
	Volumes         []volume
}

type container struct {
	Args            []string
	SecurityContext securityContext `yaml:"securityContext"`
	Resources       struct{ Requests, Limits struct{ Memory string } }
}

type securityContext struct {
	Privileged   bool
	NonRoot      bool  `yaml:"runAsNonRoot"`
	ReadOnlyRoot bool  `yaml:"readOnlyRootFilesystem"`
	Escalation   *bool `yaml:"allowPrivilegeEscalation"`
	Capabilities capabilities
	Seccomp      profile `yaml:"seccompProfile"`
}

type capabilities struct{ Add, Drop []string }

type profile struct{ Type string }

type volume struct {
	HostPath  struct{ Path string } `yaml:"hostPath"`
	Projected struct {
		Sources []struct {
			Token *struct{ Audience string } `yaml:"serviceAccountToken"`
		}
	}
}

// rendered is an object, with its own YAML.
type rendered struct {
	object
	text string
}

type release []rendered

// helm runs a command on the chart, and reaches no cluster.
func helm(t *testing.T, command string, args ...string) (stdout []byte, _ error) {
	t.Helper()
	if _, err := exec.LookPath("helm"); err != nil {
		testkit.Skip(t, "it needs helm on PATH")
	}
	cmd := exec.CommandContext(t.Context(), "helm", slices.Concat([]string{command, "./sandpit", "--kube-version=1.34.3"}, args)...)
	home := t.TempDir()
	cmd.Env = []string{"HOME=" + home, "KUBECONFIG=" + filepath.Join(home, "none")}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return nil, errors.New(string(stdout) + stderr.String() + err.Error())
	}
	return stdout, nil
}

func render(t *testing.T, args ...string) (objects release) {
	t.Helper()
	output := testkit.Must(helm(t, "template", append(args, "--name-template=sandpit")...))(t)
	for decoder := yaml.NewDecoder(bytes.NewReader(output)); ; {
		var node yaml.Node
		err := decoder.Decode(&node)
		if errors.Is(err, io.EOF) {
			return objects
		}
		testkit.Check(t, err)
		r := rendered{text: string(testkit.Must(yaml.Marshal(&node))(t))}
		testkit.Check(t, node.Decode(&r.object))
		objects = append(objects, r)
	}
}

func (r release) all(kind string) release {
	return slices.DeleteFunc(slices.Clone(r), func(o rendered) bool { return o.Kind != kind })
}

func (r release) deployment(t *testing.T, component string) rendered {
	t.Helper()
	for _, o := range r.all("Deployment") {
		if o.Metadata.Name == "sandpit-"+component && len(o.Spec.Template.Spec.Containers) == 1 {
			return o
		}
	}
	t.Fatalf("there is no Deployment of one container for the %s", component)
	return rendered{}
}
