package e2b

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"

	"github.com/sandpit/sandpit/internal/api/e2b/template"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const uploadsPath = "/templates/uploads/"

// templateAPI serves the building of templates.
type templateAPI struct {
	*Server
	builds *template.Service
}

func (s *Server) templateRoutes() []route {
	t := templateAPI{s, template.New(s.Control, s.findTemplate)}
	const build = "/templates/{id}/builds/{build}"
	routes := []route{
		// One pattern is for /templates/aliases/NAME and /templates/ID/tags, since theirs would overlap.
		{pattern: "GET /templates/{id}/{last}", operation: "GetTemplate", serve: t.exists},
		{pattern: "POST /v3/templates", operation: "BeginTemplate", serve: t.begin, audited: true},
		{pattern: "GET /templates/{id}/files/{hash}", operation: "CreateTemplateUpload", serve: t.offerUpload, audited: true},
		{pattern: "PUT " + uploadsPath + "{token}", operation: "PutTemplateUpload", serve: t.upload, streamed: true, audited: true, authenticate: t.byUploadToken},
		{pattern: "POST /v2" + build, operation: control.OpBuildTemplate, serve: t.start, audited: true},
		{pattern: "GET " + build + "/status", operation: "GetTemplateBuild", serve: t.status},
	}
	for i := range routes { // builds and uploads are in memory
		routes[i].pinnedBy = func(*http.Request) string { return "templates" }
	}
	return routes
}

// exists counts any image that the caller can launch.
func (t templateAPI) exists(c *call) error {
	name := c.r.PathValue("last")
	switch isAlias := c.r.PathValue("id") == "aliases"; {
	case !isAlias && name == "tags":
		return errTags
	case !isAlias:
		return unknownRoute(c)
	}
	image, number, err := t.findTemplate(c.Call, name)
	if err != nil {
		return err
	}
	if version := image.Version(cmp.Or(number, image.LatestActive())); version == nil || version.Status != catalog.Active {
		return fault.NotFound.Errorf("The template %.100q has not been built.", name)
	}
	return c.reply(http.StatusOK, struct {
		TemplateID string `json:"templateID"`
		Public     bool   `json:"public"`
	}{TemplateID: image.Name})
}

func (t templateAPI) begin(c *call) error {
	var in struct {
		Name string   `json:"name"`
		Tags []string `json:"tags"`
		template.Needs
	}
	if err := c.decode(&in); err != nil {
		return err
	}
	name, tag, _ := strings.Cut(in.Name, ":")
	c.Resource = name
	for _, tag := range append(in.Tags, tag) {
		if _, version, err := splitTag(":" + tag); err != nil || version != "" {
			return errTags
		}
	}
	buildID, err := t.builds.Begin(c.Call, name, in.Needs)
	if err != nil {
		return err
	}
	return c.reply(http.StatusAccepted, struct {
		TemplateID string   `json:"templateID"`
		BuildID    string   `json:"buildID"`
		Public     bool     `json:"public"`
		Names      []string `json:"names"`
		Aliases    []string `json:"aliases"`
		Tags       []string `json:"tags"`
	}{TemplateID: name, BuildID: buildID, Names: []string{name}, Aliases: []string{name}, Tags: []string{"default"}})
}

// offerUpload gives a URL even for files that are present, since the caller may want to replace them.
func (t templateAPI) offerUpload(c *call) error {
	present, token, err := t.builds.UploadToken(c.Call, c.r.PathValue("hash"))
	if err != nil {
		return err
	}
	scheme := "http"
	if c.r.TLS != nil || t.BehindTLSProxy && strings.EqualFold(c.r.Header.Get("X-Forwarded-Proto"), "https") {
		scheme = "https"
	}
	return c.reply(http.StatusCreated, struct {
		Present bool   `json:"present"`
		URL     string `json:"url"`
	}{present, scheme + "://" + c.r.Host + uploadsPath + token})
}

// byUploadToken lets a call in as the key that asked for its URL. The SDKs send no key with an upload.
func (t templateAPI) byUploadToken(c *call) error {
	if err := t.checkChannel(c.r, false); err != nil {
		return err
	}
	ticket, err := t.builds.OpenToken(c.r.PathValue("token"))
	if err != nil || t.Keys == nil {
		return err
	}
	if c.Caller.Key, err = t.Keys.Get(ticket.KeyID); err != nil || c.Caller.Rotations != ticket.Rotations {
		return errorf(http.StatusUnauthorized, "The key that asked for this upload URL has been revoked or rotated. Build again with a valid key.")
	}
	return nil
}

func (t templateAPI) upload(c *call) error {
	if err := t.builds.Upload(c.ctx(), c.Call, c.r.PathValue("token"), c.r.Body); err != nil {
		return err
	}
	return c.reply(http.StatusOK, nil)
}

func (t templateAPI) start(c *call) error {
	var definition template.Definition
	if err := c.decode(&definition); err != nil {
		return err
	}
	if err := t.builds.Start(c.ctx(), c.Call, c.r.PathValue("id"), c.r.PathValue("build"), definition); err != nil {
		return err
	}
	c.w.Header().Set("Content-Length", "0") // older SDKs fail on an empty body without it
	return c.reply(http.StatusAccepted, nil)
}

func (t templateAPI) status(c *call) error {
	offset, err := strconv.Atoi(cmp.Or(c.r.URL.Query().Get("logsOffset"), "0"))
	if err != nil || offset < 0 {
		return fault.Invalid.Errorf("logsOffset must be the number of log entries that have been read.")
	}
	status, err := t.builds.Status(c.Call, c.r.PathValue("id"), c.r.PathValue("build"), offset)
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, status)
}
