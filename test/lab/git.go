package lab

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
)

// A Repo is a bare Git repository and a checkout that pushes to it, made by the real git.
type Repo struct{ Bare, Work string }

// NewRepo makes an empty repository, with the branch main, under dir.
func NewRepo(dir string) (*Repo, error) {
	r := &Repo{Bare: filepath.Join(dir, "served", "fleet.git"), Work: filepath.Join(dir, "checkout")}
	if err := os.MkdirAll(r.Work, 0o755); err != nil {
		return nil, err
	}
	for _, args := range [][]string{
		{"init", "--bare", "--initial-branch=main", r.Bare}, {"init", "--initial-branch=main"}, {"remote", "add", "origin", r.Bare},
		{"config", "user.name", "lab"}, {"config", "user.email", "lab@example.com"}, {"config", "commit.gpgsign", "false"},
	} {
		if _, err := r.Git(args...); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// Git runs git in the checkout, apart from the user's own configuration.
func (r *Repo) Git(args ...string) (string, error) {
	cmd := exec.Command("git", args...)
	cmd.Dir, cmd.Env = r.Work, []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("git %s: %w: %s", strings.Join(args, " "), err, out)
	}
	return strings.TrimSpace(string(out)), err
}

// WriteFiles puts files under dir, and removes those whose content is [Removed].
func WriteFiles(dir string, files map[string]string) error {
	var errs []error
	for name, content := range files {
		path := filepath.Join(dir, name)
		if content == Removed {
			errs = append(errs, os.RemoveAll(path))
		} else {
			errs = append(errs, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644))
		}
	}
	return errors.Join(errs...)
}

// Removed stands for no file.
const Removed = "<removed>"

// Push commits the checkout with files written over it, force-pushes, and returns the commit.
func (r *Repo) Push(message string, files map[string]string) (string, error) {
	if err := WriteFiles(r.Work, files); err != nil {
		return "", err
	}
	for _, args := range [][]string{{"add", "--all"}, {"commit", "--allow-empty", "--message", message}, {"push", "--force", "--set-upstream", "origin", "HEAD"}} {
		if _, err := r.Git(args...); err != nil {
			return "", err
		}
	}
	return r.Git("rev-parse", "HEAD")
}

// A GitServer serves a repository over smart HTTP, through git's own backend.
type GitServer struct {
	URL string
	// Down makes it answer 503.
	Down atomic.Bool
	// Sent counts the bytes of its packs.
	Sent atomic.Int64

	server *httptest.Server
}

// ServeHTTP uses TLS if it has a certificate, and asks for a password if it has one.
func (r *Repo) ServeHTTP(certificate *Certificate, password string) (*GitServer, error) {
	git, err := exec.LookPath("git")
	if err != nil {
		return nil, err
	}
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Stderr: io.Discard, Logger: log.New(io.Discard, "", 0), Env: []string{"GIT_PROJECT_ROOT=" + filepath.Dir(r.Bare), "GIT_HTTP_EXPORT_ALL=1"}}
	s := &GitServer{}
	s.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		switch _, given, _ := request.BasicAuth(); {
		case s.Down.Load():
			http.Error(w, "down for maintenance", http.StatusServiceUnavailable)
		case given != password:
			// A careless server, which echoes what it was sent.
			http.Error(w, "wrong password "+given+" in "+request.Header.Get("Authorization"), http.StatusUnauthorized)
		case request.Method == http.MethodPost:
			backend.ServeHTTP(countingWriter{w, &s.Sent}, request)
		default:
			backend.ServeHTTP(w, request)
		}
	}))
	startServer(s.server, certificate)
	s.URL = s.server.URL + "/fleet.git"
	return s, nil
}

func startServer(server *httptest.Server, certificate *Certificate) {
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // tests break handshakes on purpose
	if certificate == nil {
		server.Start()
		return
	}
	server.TLS = certificate.TLS()
	server.StartTLS()
}

// Close stops the server.
func (s *GitServer) Close() { s.server.Close() }

type countingWriter struct {
	http.ResponseWriter
	count *atomic.Int64
}

func (w countingWriter) Write(data []byte) (int, error) {
	w.count.Add(int64(len(data)))
	return w.ResponseWriter.Write(data)
}
