package e2b

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/paging"
)

var versionTag = regexp.MustCompile(`^\d+(\.0)?$`)

// splitTag reads NAME or NAME:TAG. The version is empty for the tags that mean the latest.
func splitTag(id string) (name, version string, err error) {
	name, tag, _ := strings.Cut(id, ":")
	switch {
	case name == "arn":
		return id, "", nil
	case tag == "", tag == "default", tag == "latest":
		return name, "", nil
	case versionTag.MatchString(tag):
		return name, tag, nil
	default:
		return "", "", fault.NotFound.Errorf("The template %.100q was not found: sandpit has no tags. Give the name alone, or a version's number, as in %.64s:2.", id, name)
	}
}

// findTemplate takes the name of a sandbox in serverless.yml, an image or a snapshot.
func (s *Server) findTemplate(by *control.Call, id string) (_ catalog.Image, version string, err error) {
	if id == "" {
		return catalog.Image{}, "", fault.Invalid.Errorf(`templateID must name a template, as in {"templateID": "base"}.`)
	}
	name, version, err := splitTag(id)
	if err != nil {
		return catalog.Image{}, "", err
	}
	image, err := s.Control.FindImage(by, name)
	if fault.NotFound.Has(err) {
		err = fault.NotFound.Errorf("The template %.100q was not found. Name a sandbox of serverless.yml, an image or a snapshot. "+
			"`sandpit init e2b` writes a project with base and code-interpreter-v1.", id)
	}
	return image, version, err
}

// snapshot is a saved image.
type snapshot struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`
}

func snapshotOf(image catalog.Image) snapshot {
	id := image.Name + ":default"
	return snapshot{id, []string{id}}
}

func (s *Server) createSnapshot(c *call, vm *engine.Handle) error {
	var in struct {
		memoryField
		Name string `json:"name"`
	}
	if err := c.decode(&in); err != nil {
		return err
	}
	name, version, err := splitTag(cmp.Or(in.Name, "snapshot-"+strings.ToLower(rand.Text()[:16])))
	if err != nil || version != "" {
		return errTags
	}
	if err := in.check(); err != nil {
		return err
	}
	if taken, err := s.Control.FindImage(c.Call, name); err == nil && !taken.Saved {
		return fault.Invalid.Errorf("The name %s is a template's. Give the snapshot another.", name)
	}
	image, err := s.Control.Save(c.ctx(), c.Call, vm.ID, name)
	if err != nil {
		return err
	}
	return c.reply(http.StatusCreated, snapshotOf(image))
}

func (s *Server) listSnapshots(c *call) error {
	query := c.r.URL.Query()
	name, microVM := query.Get("name"), query.Get("sandboxID")
	var named catalog.Image
	if name != "" {
		named, _, _ = s.findTemplate(c.Call, name) // if there is none, nothing matches
	}
	saves := slices.DeleteFunc(s.Control.Images(c.Call), func(image catalog.Image) bool {
		isFrom := slices.ContainsFunc(image.Versions, func(v catalog.Version) bool { return v.SavedFrom == microVM })
		return !image.Saved || image.LatestActive() == "" || name != "" && image.ARN != named.ARN || microVM != "" && !isFrom
	})
	return replyPage(c, saves, func(image catalog.Image) string { return paging.Position(image.CreatedAt, image.ID) }, snapshotOf)
}

// removeTemplate does not take the name of a sandbox in serverless.yml, which `sandpit remove` is for.
func (s *Server) removeTemplate(c *call) error {
	image, version, err := s.findTemplate(c.Call, c.r.PathValue("id"))
	if err != nil {
		return err
	}
	if name := s.Control.SandboxName(image); name != "" {
		return fault.Invalid.Errorf("The template %s comes from serverless.yml. Remove it there.", name)
	}
	if err := s.Control.RemoveImage(c.ctx(), c.Call, image.ARN, version); err != nil {
		return err
	}
	return c.reply(http.StatusNoContent, nil)
}
