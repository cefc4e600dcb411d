package lab

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"os/exec"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// An SSHServer serves a repository to one key, through the real git-upload-pack.
type SSHServer struct {
	URL      string
	Identity string
	// KnownHosts lists only the second of the server's two host keys, as real files often do.
	KnownHosts string

	listener net.Listener
}

// ServeSSH starts a server with new keys.
func (r *Repo) ServeSSH() (*SSHServer, error) {
	_, userKey, userErr := ed25519.GenerateKey(nil)
	_, listedKey, listedErr := ed25519.GenerateKey(nil)
	otherKey, otherErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(userErr, listedErr, otherErr); err != nil {
		return nil, err
	}
	user, userErr := ssh.NewSignerFromKey(userKey)
	listed, listedErr := ssh.NewSignerFromKey(listedKey)
	other, otherErr := ssh.NewSignerFromKey(otherKey)
	identity, identityErr := ssh.MarshalPrivateKey(userKey, "")
	if err := errors.Join(userErr, listedErr, otherErr, identityErr); err != nil {
		return nil, err
	}
	config := &ssh.ServerConfig{PublicKeyCallback: func(_ ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if !bytes.Equal(key.Marshal(), user.PublicKey().Marshal()) {
			return nil, errors.New("unknown key")
		}
		return &ssh.Permissions{}, nil
	}}
	config.AddHostKey(other)
	config.AddHostKey(listed)
	listener, err := Listen()
	if err != nil {
		return nil, err
	}
	go acceptAll(listener, func(conn net.Conn) { r.serveSSH(conn, config) })
	address := listener.Addr().String()
	return &SSHServer{
		URL: "ssh://git@" + address + "/fleet.git", Identity: string(pem.EncodeToMemory(identity)),
		KnownHosts: knownhosts.Line([]string{address}, listed.PublicKey()) + "\n", listener: listener,
	}, nil
}

// Close stops the server.
func (s *SSHServer) Close() { _ = s.listener.Close() }

func acceptAll(listener net.Listener, serve func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			serve(conn)
		}()
	}
}

func (r *Repo) serveSSH(conn net.Conn, config *ssh.ServerConfig) {
	_, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	for offer := range channels {
		channel, requests, err := offer.Accept()
		if err != nil {
			return
		}
		for request := range requests {
			if request.Reply(request.Type == "exec", nil) == nil && request.Type == "exec" {
				r.uploadPack(channel)
			}
		}
	}
}

// uploadPack ignores the command that was asked for: there is only one thing to serve.
func (r *Repo) uploadPack(channel ssh.Channel) {
	defer channel.Close()
	cmd := exec.Command("git", "upload-pack", r.Bare)
	cmd.Stdout = channel
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(stdin, channel) // a broken pipe shows in the exit status
		_ = stdin.Close()
	}()
	var exit struct{ Status uint32 }
	if cmd.Run() != nil {
		exit.Status = 1
	}
	_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(exit)) // the client may have gone
}
