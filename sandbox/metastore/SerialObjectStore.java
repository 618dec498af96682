import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.ReentrantLock;
import org.apache.hadoop.hive.metastore.ObjectStore;

/**
 * Runs one transaction at a time. Derby's readers wait for writers' row locks, so calls on
 * unrelated tables deadlock, which they do not on the MySQL or PostgreSQL of a real metastore.
 */
public class SerialObjectStore extends ObjectStore {
  private static final ReentrantLock TURN = new ReentrantLock(true);

  @Override
  public boolean openTransaction() {
    if (!isActiveTransaction() && !TURN.isHeldByCurrentThread()) {
      try {
        // Go ahead after a while, so that one stuck call cannot block all others for good.
        TURN.tryLock(60, TimeUnit.SECONDS);
      } catch (InterruptedException e) {
        Thread.currentThread().interrupt();
      }
    }
    try {
      return super.openTransaction();
    } finally {
      endTurnIfIdle();
    }
  }

  @Override
  public boolean commitTransaction() {
    try {
      return super.commitTransaction();
    } finally {
      endTurnIfIdle();
    }
  }

  @Override
  public void rollbackTransaction() {
    try {
      super.rollbackTransaction();
    } finally {
      endTurnIfIdle();
    }
  }

  private void endTurnIfIdle() {
    if (!isActiveTransaction() && TURN.isHeldByCurrentThread()) {
      TURN.unlock();
    }
  }
}
