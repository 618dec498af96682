//! The system's GSSAPI library (RFC 2744), loaded at run time so that only Kerberos needs it.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result, bail, ensure};
use libloading::Library;

/// MIT's, then Heimdal's.
const LIBRARIES: [&str; 2] = ["libgssapi_krb5.so.2", "libgssapi.so.3"];

const KERBEROS: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02";
const PRINCIPAL_NAME: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01";

const CONTINUE_NEEDED: u32 = 1;
const MUTUAL: u32 = 2;
/// Mutual authentication, replay and sequence detection, confidentiality and integrity.
const WANTED: u32 = MUTUAL | 4 | 8 | 16 | 32;
const INITIATE: c_int = 1;

type Handle = *mut c_void;

#[repr(C)]
struct Buffer {
    length: usize,
    value: *const u8,
}

impl Buffer {
    const EMPTY: Self = Self { length: 0, value: null() };

    fn of(bytes: &[u8]) -> Self {
        Self { length: bytes.len(), value: bytes.as_ptr() }
    }
}

#[repr(C)]
struct Oid {
    length: u32,
    elements: *const u8,
}

impl Oid {
    fn of(bytes: &'static [u8]) -> Self {
        Self { length: bytes.len() as u32, elements: bytes.as_ptr() }
    }
}

/// Both `gss_OID_set_desc` and `gss_key_value_set_desc`, but for the type of the count.
#[repr(C)]
struct Set<Count, Element> {
    count: Count,
    elements: *const Element,
}

/// Each function also takes a place for its minor status first, and returns the major one.
macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        pub struct Gssapi {
            $($name: unsafe extern "C" fn(*mut u32, $($argument),*) -> u32,)*
        }

        impl Gssapi {
            fn of(library: &'static Library) -> Result<Self, libloading::Error> {
                // SAFETY: the signatures are those of gssapi.h, and the library is never unloaded.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name))?,)* }) }
            }
        }
    };
}

functions! {
    gss_import_name(*const Buffer, *const Oid, *mut Handle);
    gss_acquire_cred_from(
        Handle, u32, *const Set<usize, Oid>, c_int, *const Set<u32, [*const c_char; 2]>,
        *mut Handle, *mut Handle, *mut u32
    );
    gss_init_sec_context(
        Handle, *mut Handle, Handle, *const Oid, u32, u32, Handle, *const Buffer, *mut Handle,
        *mut Buffer, *mut u32, *mut u32
    );
    gss_wrap(Handle, c_int, u32, *const Buffer, *mut c_int, *mut Buffer);
    gss_unwrap(Handle, *const Buffer, *mut Buffer, *mut c_int, *mut u32);
    gss_display_status(u32, c_int, *const Oid, *mut u32, *mut Buffer);
    gss_release_buffer(*mut Buffer);
    gss_release_name(*mut Handle);
    gss_release_cred(*mut Handle);
    gss_delete_sec_context(*mut Handle, *mut Buffer);
}

impl Gssapi {
    pub fn load() -> Result<Self> {
        // SAFETY: these libraries ask nothing of the program that loads them.
        let library = LIBRARIES.iter().find_map(|name| unsafe { Library::new(*name) }.ok());
        let library = library.context(
            "Kerberos needs libgssapi_krb5.so.2; install libgssapi-krb5-2 (Debian) or krb5-libs \
             (Red Hat)",
        )?;
        Self::of(Box::leak(Box::new(library)))
            .context("the GSSAPI library is too old; install MIT Kerberos 1.11 or later")
    }

    /// Copies and frees a buffer that the library filled.
    fn take(&self, mut buffer: Buffer) -> Vec<u8> {
        if buffer.value.is_null() {
            return Vec::new();
        }
        // SAFETY: the library allocated `length` bytes, and nothing else refers to them.
        unsafe {
            let bytes = std::slice::from_raw_parts(buffer.value, buffer.length).to_vec();
            (self.gss_release_buffer)(&mut 0, &mut buffer);
            bytes
        }
    }

    fn check(&self, major: u32, minor: u32) -> Result<()> {
        if major == 0 {
            return Ok(());
        }
        // The mechanism's own code says more.
        let (code, kind) = if minor == 0 { (major, 1) } else { (minor, 2) };
        let mut words = Buffer::EMPTY;
        // SAFETY: every pointer is to a local, or null where that is allowed.
        unsafe { (self.gss_display_status)(&mut 0, code, kind, null(), &mut 0, &mut words) };
        bail!("{}", String::from_utf8_lossy(&self.take(words)).trim_end_matches(['\0', '.']))
    }

    fn import(&self, principal: &str, name: &mut Handle) -> Result<()> {
        let (text, kind, mut minor) =
            (Buffer::of(principal.as_bytes()), Oid::of(PRINCIPAL_NAME), 0);
        // SAFETY: every pointer is to a live value, which the library copies.
        let major = unsafe { (self.gss_import_name)(&mut minor, &text, &kind, name) };
        self.check(major, minor)
    }
}

/// A security context with one service. Each handle is null or the library's own.
pub struct Context {
    gssapi: Arc<Gssapi>,
    client: Handle,
    service: Handle,
    credential: Handle,
    context: Handle,
    is_mutual: bool,
}

// SAFETY: GSSAPI's handles may move between threads, and every use needs `&mut self`.
unsafe impl Send for Context {}

impl Context {
    /// Gives the first token too. Blocks while it asks the KDC.
    pub fn start(
        gssapi: Arc<Gssapi>,
        service: &str,
        client: Option<&str>,
        keytab: Option<&Path>,
    ) -> Result<(Self, Vec<u8>)> {
        // Two threads that fill one empty ticket cache undo each other's work.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock();
        let mut this = Self {
            gssapi,
            client: null_mut(),
            service: null_mut(),
            credential: null_mut(),
            context: null_mut(),
            is_mutual: false,
        };
        this.gssapi.import(service, &mut this.service)?;
        if let Some(client) = client {
            this.gssapi.import(client, &mut this.client)?;
        }
        this.acquire(keytab)?;
        let token = this.step(&[])?;
        Ok((this, token))
    }

    /// A keytab's tickets stay in memory, so that the user's own cache is left alone.
    fn acquire(&mut self, keytab: Option<&Path>) -> Result<()> {
        let keytab = keytab.map(|path| CString::new(format!("FILE:{}", path.display())));
        let keytab = keytab.transpose()?;
        let pairs = keytab.as_deref().map(|keytab| {
            [[c"client_keytab", keytab], [c"ccache", c"MEMORY:bqferry"]]
                .map(|pair| pair.map(CStr::as_ptr))
        });
        let store = pairs.as_ref().map(|pairs| Set { count: 2, elements: pairs.as_ptr() });
        let (mechanism, mut minor) = (Oid::of(KERBEROS), 0);
        // SAFETY: every pointer is to a value that outlives the call, or null where allowed.
        let major = unsafe {
            (self.gssapi.gss_acquire_cred_from)(
                &mut minor,
                self.client,
                0,
                &Set { count: 1, elements: &mechanism },
                INITIATE,
                store.as_ref().map_or(null(), std::ptr::from_ref),
                &mut self.credential,
                null_mut(),
                null_mut(),
            )
        };
        self.gssapi.check(major, minor)
    }

    /// Takes the service's token, and gives the answer to it.
    pub fn step(&mut self, token: &[u8]) -> Result<Vec<u8>> {
        let (mut answer, mut flags, mut minor) = (Buffer::EMPTY, 0, 0);
        // SAFETY: as above; the handles are ours.
        let major = unsafe {
            (self.gssapi.gss_init_sec_context)(
                &mut minor,
                self.credential,
                &mut self.context,
                self.service,
                &Oid::of(KERBEROS),
                WANTED,
                0,
                null_mut(),
                &Buffer::of(token),
                null_mut(),
                &mut answer,
                &mut flags,
                null_mut(),
            )
        };
        let answer = self.gssapi.take(answer);
        self.is_mutual = major == 0 && flags & MUTUAL != 0;
        self.gssapi.check(major & !CONTINUE_NEEDED, minor).map(|()| answer)
    }

    /// Whether the context is complete, and the service has proved who it is.
    pub fn is_mutual(&self) -> bool {
        self.is_mutual
    }

    pub fn wrap(&mut self, message: &[u8], encrypt: bool) -> Result<Vec<u8>> {
        let (input, mut output, mut encrypted, mut minor) =
            (Buffer::of(message), Buffer::EMPTY, 0, 0);
        let (wrap, wanted) = (self.gssapi.gss_wrap, encrypt.into());
        // SAFETY: as above.
        let major = unsafe {
            wrap(&mut minor, self.context, wanted, 0, &input, &mut encrypted, &mut output)
        };
        let output = self.gssapi.take(output);
        self.gssapi.check(major, minor)?;
        ensure!(encrypted != 0 || !encrypt, "Kerberos cannot encrypt with this ticket");
        Ok(output)
    }

    pub fn unwrap(&mut self, token: &[u8], must_be_encrypted: bool) -> Result<Vec<u8>> {
        let (input, mut output, mut encrypted, mut minor) =
            (Buffer::of(token), Buffer::EMPTY, 0, 0);
        let unwrap = self.gssapi.gss_unwrap;
        // SAFETY: as above.
        let major = unsafe {
            unwrap(&mut minor, self.context, &input, &mut output, &mut encrypted, null_mut())
        };
        let output = self.gssapi.take(output);
        self.gssapi.check(major, minor)?;
        ensure!(encrypted != 0 || !must_be_encrypted, "a reply came unencrypted");
        Ok(output)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: each handle is released once, and a null one is turned down without harm.
        unsafe {
            (self.gssapi.gss_delete_sec_context)(&mut 0, &mut self.context, null_mut());
            (self.gssapi.gss_release_cred)(&mut 0, &mut self.credential);
            (self.gssapi.gss_release_name)(&mut 0, &mut self.service);
            (self.gssapi.gss_release_name)(&mut 0, &mut self.client);
        }
    }
}
