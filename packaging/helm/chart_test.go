package helm

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sandpit/sandpit/internal/cli"
	"github.com/sandpit/sandpit/internal/fleet/kubernetes"
	"github.com/sandpit/sandpit/internal/testkit"
)

const (
	least = "--values=testdata/least.yaml"
	most  = "--values=testdata/most.yaml"
)

func TestChart(t *testing.T) {
	for name, values := range map[string]string{"least": least, "most": most} {
		t.Run(name, func(t *testing.T) {
			testkit.Must(helm(t, "lint", "--strict", values))(t)
			r := render(t, values)
			t.Run("privileges", func(t *testing.T) { checkPrivileges(t, r) })
			t.Run("roles", func(t *testing.T) { checkRoles(t, r) })
			t.Run("secrets", func(t *testing.T) { checkSecrets(t, r) })
			t.Run("flags", func(t *testing.T) { checkFlags(t, r) })
		})
	}
}

func checkPrivileges(t *testing.T, r release) {
	for component, want := range map[string]securityContext{
		"gateway": {ReadOnlyRoot: true, Seccomp: profile{"RuntimeDefault"}, Escalation: new(false), Capabilities: capabilities{Drop: []string{"ALL"}}},
		"worker":  {ReadOnlyRoot: true, Seccomp: profile{"Unconfined"}, Escalation: new(false)},
		"builder": {ReadOnlyRoot: true, Seccomp: profile{"Unconfined"}, Capabilities: capabilities{Add: []string{"SYS_ADMIN"}}},
	} {
		pod, isGateway := r.deployment(t, component).Spec.Template.Spec, component == "gateway"
		if diff := cmp.Diff(want, pod.Containers[0].SecurityContext); diff != "" {
			t.Errorf("the %s's privileges (-want +got):\n%s", component, diff)
		}
		if pod.HostPID || pod.HostIPC || pod.HostNetwork {
			t.Errorf("the %s shares a namespace with its node", component)
		}
		if isGateway && !pod.SecurityContext.NonRoot {
			t.Error("the gateway may run as root")
		}
		for _, volume := range pod.Volumes {
			if path := volume.HostPath.Path; path != "" && (isGateway || path != "/sys/fs/cgroup") {
				t.Errorf("the %s mounts its node's %s", component, path)
			}
		}
		if memory := pod.Containers[0].Resources; !isGateway && (memory.Limits.Memory == "" || memory.Requests != memory.Limits) {
			t.Errorf("the %s's memory is %+v, want a request equal to the limit", component, memory)
		}
	}
}

func checkRoles(t *testing.T, r release) {
	var got []string
	for _, o := range slices.Concat(r.all("ClusterRole"), r.all("ClusterRoleBinding"), r.all("Role"), r.all("RoleBinding")) {
		got = append(got, fmt.Sprint(o.Kind, o.Rules, o.Subjects))
	}
	want := []string{
		"ClusterRole[{[tokenreviews] [create]}] []", "ClusterRoleBinding[] [{sandpit-gateway}]",
		"Role[{[pods] [get]}] []", "RoleBinding[] [{sandpit-gateway}]",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// Every secret in the values, and the name of every existing Secret, has "swordfish" in it.
func checkSecrets(t *testing.T, r release) {
	testkit.Contains(t, r.deployment(t, "gateway").text, "SANDPIT_DATABASE_URL", "SANDPIT_BUCKET_SECRET_ACCESS_KEY", "secretKeyRef", "secretName")
	visible := r.all("ConfigMap")
	for _, component := range []string{"worker", "builder"} {
		deployment := r.deployment(t, component)
		visible = append(visible, deployment)
		pod := deployment.Spec.Template.Spec
		if pod.Account != "sandpit-"+component || pod.AutomountToken == nil || *pod.AutomountToken {
			t.Errorf("the %s, as %s, may get a token for the API server", component, pod.Account)
		}
		var audiences []string
		for _, volume := range pod.Volumes {
			for _, source := range volume.Projected.Sources {
				if source.Token != nil {
					audiences = append(audiences, source.Token.Audience)
				}
			}
		}
		if !slices.Equal(audiences, []string{kubernetes.Audience}) {
			t.Errorf("the %s has tokens for %q", component, audiences)
		}
	}
	for _, o := range visible {
		for _, word := range []string{"swordfish", "secretkeyref", "secretref", "secret:", "database", "bucket", "private key"} {
			if strings.Contains(strings.ToLower(o.text), word) {
				t.Errorf("the %s %s has %q", o.Kind, o.Metadata.Name, word)
			}
		}
	}
}

func checkFlags(t *testing.T, r release) {
	for component, name := range map[string]string{"gateway": "gateway", "worker": "worker", "builder": "worker"} {
		pod := r.deployment(t, component).Spec.Template.Spec
		cmd, args, err := cli.Commands().Find(pod.Containers[0].Args)
		if err != nil || cmd.Name() != name {
			t.Fatalf("the %s runs %q: %v", component, cmd.CommandPath(), err)
		}
		if err := cmd.ParseFlags(args); err != nil || cmd.Flags().NArg() > 0 {
			t.Fatalf("the %s's arguments: %v, with %q left over", component, err, cmd.Flags().Args())
		}
		var stopping time.Duration
		for _, flag := range map[string][]string{"gateway": {"stop-wait"}, "worker": {"drain-wait", "drain-timeout"}}[name] {
			stopping += testkit.Must(cmd.Flags().GetDuration(flag))(t)
		}
		if grace := time.Duration(pod.GraceSeconds) * time.Second; grace <= stopping {
			t.Errorf("the %s may take %s to stop, but is killed after %s", component, stopping, grace)
		}
	}
}

func TestAnAutoscalerOwnsTheReplicas(t *testing.T) {
	for values, autoscalers := range map[string]int{least: 0, most: 3} {
		r := render(t, values)
		if got := len(r.all("HorizontalPodAutoscaler")); got != autoscalers {
			t.Errorf("%s: got %d autoscalers, want %d", values, got, autoscalers)
		}
		for _, o := range r.all("Deployment") {
			if (o.Spec.Replicas == nil) != (autoscalers > 0) {
				t.Errorf("%s: %s must set its replicas only if it has no autoscaler", values, o.Metadata.Name)
			}
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for setting, want := range map[string]string{
		"database.url=":                "Set database.url",
		"database.existingSecret=db":   "only one of database.url and database.existingSecret",
		"bucket.url=":                  "Set bucket.url",
		"bucket.secretAccessKey=":      "go together",
		"bucket.existingSecret=keys":   "either the bucket's keys or",
		"fleetCA.existingSecret=ca":    "set fleetCA.certificate",
		"fleetCA.certificate=PEM":      "fleetCA.existingSecret. Set that too",
		"ingress.enabled=true":         "Set domain",
		"worker.replica=3":             "replica",
		"worker.maxUnavailable=0":      "maxUnavailable",
		"cluster.cidrs={198.51.100.0}": "cidrs",
	} {
		if _, err := helm(t, "template", least, "--set="+setting); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", setting, err, want)
		}
	}
}
