//! `cluster recover`: a survivor becomes a cluster of one.

use waypost_storage::store::{Recovery, Store};

use crate::{NodeOptions, StartError, home::Home};

/// Makes a stopped node the only one of its cluster, with all that its home holds. The others are
/// removed for good, and whatever only they had is lost.
pub async fn recover(options: NodeOptions) -> Result<Recovery, StartError> {
    options.settings.check()?;
    let home = Home(options.home.clone());
    let (identity, _lock) = (home.existing()?, home.lock()?);
    let recovery = Store::survive(home.store_options(&identity, &options)).await?;
    home.save_others(&[])?;
    Ok(recovery)
}
