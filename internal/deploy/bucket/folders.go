package bucket

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/deploy/template"
)

const (
	templateObject = "compiled-cloudformation-template.json"
	stateObject    = "serverless-state.json"

	// zipGrace protects the new zips of a deployment that has not yet written its folder.
	zipGrace = time.Hour
)

var (
	folderName = regexp.MustCompile(`^\d{13}-\d{4}-\d\d-\d\dT[\d:.]+Z/`)
	zipHash    = regexp.MustCompile(`-[0-9a-f]{64}\.zip$`)
)

// Record is what sandpit remembers of a deployment. Build roles can read it, so it holds no setting's value.
type Record struct {
	// Stack is the name of the stack that was deployed.
	Stack string `json:"stack,omitempty"`
	// Settings is a digest of the stack's settings other than its template.
	Settings string `json:"settingsDigest"`
	// Resources holds the template's logical ids.
	Resources []string `json:"resources"`
}

type state struct {
	Record Record `json:"sandpit"`
}

// Folder holds the template of one deployment.
type Folder struct {
	prefix      string
	TemplateURL string
}

// AddFolder uploads a deployment's template and record.
func (b *Bucket) AddFolder(ctx context.Context, body []byte, record Record) (Folder, error) {
	now := time.Now().UTC()
	prefix := fmt.Sprintf("%s%d-%s/", template.StagePrefix(b.service), now.UnixMilli(), now.Format("2006-01-02T15:04:05.000Z"))
	saved, err := json.Marshal(state{record})
	if err != nil {
		return Folder{}, err
	}
	for name, content := range map[string][]byte{templateObject: body, stateObject: saved} {
		sum := sha256.Sum256(content)
		if err := b.Put(ctx, prefix+name, "application/json", bytes.NewReader(content), sum[:]); err != nil {
			return Folder{}, err
		}
	}
	address, err := b.url(ctx, prefix+templateObject)
	return Folder{prefix, address}, err
}

// DeleteFolder deletes the folder of a deployment that did not start.
func (b *Bucket) DeleteFolder(ctx context.Context, folder Folder) error {
	return b.deleteWhere(ctx, func(key string) bool { return b.folderOf(key) == folder.prefix })
}

// folderOf returns "" for a key that is in no deployment folder.
func (b *Bucket) folderOf(key string) string {
	stage := template.StagePrefix(b.service)
	if name := folderName.FindString(strings.TrimPrefix(key, stage)); name != "" {
		return stage + name
	}
	return ""
}

// folders returns the prefixes of the deployment folders, newest first.
func (b *Bucket) folders(objects Objects) []string {
	found := map[string]bool{}
	for key := range objects {
		if folder := b.folderOf(key); folder != "" {
			found[folder] = true
		}
	}
	return slices.SortedFunc(maps.Keys(found), func(a, b string) int { return strings.Compare(b, a) })
}

// History returns the record of each deployment folder, newest first. Another tool's folder gives an empty record.
func (b *Bucket) History(ctx context.Context) ([]Record, error) {
	objects, err := b.List(ctx)
	if err != nil {
		return nil, err
	}
	var history []Record
	for _, folder := range b.folders(objects) {
		text, err := b.get(ctx, folder+stateObject)
		if err != nil {
			return nil, err
		}
		var saved state
		_ = json.Unmarshal(text, &saved) // what cannot be read is not ours
		history = append(history, saved.Record)
	}
	return history, nil
}

// SweepFolders deletes the deployment folders beyond the configured number. The newest always stays.
func (b *Bucket) SweepFolders(ctx context.Context) error {
	objects, err := b.List(ctx)
	folders, kept := b.folders(objects), max(1, b.service.Deployment.Bucket.KeptDeployments)
	if err != nil || len(folders) <= kept {
		return err
	}
	return b.deleteWhere(ctx, func(key string) bool { return slices.Contains(folders[kept:], b.folderOf(key)) })
}

// UnusedZips returns the keys of the old zips that neither the deployed template nor any folder's template refers to.
func (b *Bucket) UnusedZips(ctx context.Context, deployed []byte) ([]string, error) {
	objects, err := b.List(ctx)
	if err != nil {
		return nil, err
	}
	// A template may escape a sandbox's name, but not the hash that follows it.
	usedBy := func(body []byte) func(key string) bool {
		return func(key string) bool { return bytes.Contains(body, []byte(zipHash.FindString(key))) }
	}
	var unused []string
	for key, written := range objects {
		packaged := strings.HasPrefix(key, template.ArtifactPrefix(b.service)) || strings.HasPrefix(key, template.FunctionPrefix(b.service))
		if packaged && zipHash.MatchString(key) && time.Since(written) > zipGrace {
			unused = append(unused, key)
		}
	}
	unused = slices.DeleteFunc(unused, usedBy(deployed))
	for _, folder := range b.folders(objects) {
		if len(unused) == 0 {
			break
		}
		body, err := b.get(ctx, folder+templateObject)
		if err != nil {
			return nil, err
		}
		unused = slices.DeleteFunc(unused, usedBy(body))
	}
	slices.Sort(unused)
	return unused, nil
}

// Delete deletes some of the stage's objects.
func (b *Bucket) Delete(ctx context.Context, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	return b.deleteWhere(ctx, func(key string) bool { return slices.Contains(keys, key) })
}
